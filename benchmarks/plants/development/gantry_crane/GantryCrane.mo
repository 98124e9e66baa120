// Smooth and nonlinear, with no modes. No output shows a speed.
model GantryCrane "A trolley that carries a swinging load on a rope of changing length"
  input Real joystick(unit = "m/s", min = -0.25, max = 0.25, start = 0) "Wanted trolley speed";
  input Real hoist(unit = "m", min = 4, max = 12, start = 8) "Wanted rope length";

  output Real trolley(unit = "m", start = 0, fixed = true) "Position of the trolley";
  output Real rope(unit = "m", start = 8, fixed = true) "Length of the rope";
  output Real sway(unit = "rad", start = 0, fixed = true) "Angle of the rope from the vertical";

  parameter Real loadMass(unit = "kg", min = 500, max = 4000) = 2000 "Mass of the load";
  parameter Real trolleyMass(unit = "kg") = 1500 "Mass of the trolley";
  parameter Real driveGain(unit = "N.s/m") = 15000 "Drive force per speed error";
  parameter Real driveForce(unit = "N") = 8000 "Force that the drive approaches at most";
  parameter Real hoistSpeed(unit = "m/s") = 0.6 "Speed that the hoist approaches at most";
  parameter Real damping(unit = "1/s") = 0.02 "Damping of the swing";

  Real speed(unit = "m/s", start = 0, fixed = true) "Speed of the trolley";
  Real ropeSpeed(unit = "m/s", start = 0, fixed = true) "Speed of the hoist";
  Real swayRate(unit = "rad/s", start = 0, fixed = true) "Angular speed of the rope";
protected
  constant Real g = 9.81;
  Real drive = driveForce * tanh(driveGain * (joystick - speed) / driveForce);
  Real ropeAcceleration = (hoistSpeed * tanh((hoist - rope) / 2) - ropeSpeed) / 0.5;
  Real acceleration =
    (drive + loadMass * sin(sway) * (g * cos(sway) + rope * swayRate ^ 2 - ropeAcceleration))
    / (trolleyMass + loadMass * sin(sway) ^ 2);
equation
  der(trolley) = speed;
  der(speed) = acceleration;
  der(rope) = ropeSpeed;
  der(ropeSpeed) = ropeAcceleration;
  der(sway) = swayRate;
  der(swayRate) =
    -(g * sin(sway) + acceleration * cos(sway) + 2 * ropeSpeed * swayRate) / rope - damping * swayRate;
end GantryCrane;
