model AircraftPitch "Longitudinal motion of an airliner with a pitch-rate law and stall protection"
  input Real stick(unit = "1", min = -1, max = 1, start = 0) "Side stick, positive nose up";
  input Real updraft(unit = "m/s", min = -4, max = 4, start = 0) "Vertical wind";

  output Real angleOfAttack(unit = "deg") "True angle of attack";
  output Real airspeed(unit = "m/s", start = 85, fixed = true) "True airspeed";
  output Real pitch(unit = "deg", start = 5, fixed = true) "Pitch attitude";
  output Real elevator(unit = "deg", start = 0, fixed = true) "Deflection, positive nose up";

  parameter Real mass(unit = "kg") = 60000;
  parameter Real inertia(unit = "kg.m2") = 3.3e6 "About the pitch axis";
  parameter Real wingArea(unit = "m2") = 122;
  parameter Real chord(unit = "m") = 4.2;
  parameter Real maxElevatorRate(unit = "deg/s") = 25;
  parameter Real maxPitchRate(unit = "deg/s") = 3 "Command at full stick";
  parameter Real kp(unit = "s") = 2 "Proportional gain on the pitch-rate error";
  parameter Real ki(unit = "1") = 2 "Integral gain on the pitch-rate error";
  parameter Real engageAngle(unit = "deg") = 11 "The protection engages above this";
  parameter Real releaseAngle(unit = "deg") = 9 "The protection releases below this";
  parameter Real protectedAngle(unit = "deg") = 12 "Setpoint of the protection";

  Real pitchRate(unit = "deg/s", start = 0, fixed = true);
  Real pathAngle(unit = "deg", start = 0, fixed = true) "Flight path angle";
  Real gust(unit = "m/s", start = 0, fixed = true) "Vertical wind, averaged over the airframe";
  Real vaneAngle(unit = "deg", start = 5, fixed = true) "Angle-of-attack sensor";
  Real thrust(unit = "N", start = 55000, fixed = true, nominal = 1e5);
  Boolean isProtected(start = false, fixed = true) "The stall protection is engaged";
protected
  function interpolateTable "Linear between ascending breakpoints, constant outside them"
    input Real x;
    input Real breakpoints[:];
    input Real values[size(breakpoints, 1)];
    output Real y;
  algorithm
    y := values[1] + sum((values[i] - values[i - 1])
      * min(max((x - breakpoints[i - 1]) / (breakpoints[i] - breakpoints[i - 1]), 0), 1)
      for i in 2:size(breakpoints, 1));
    annotation(Inline = true);
  end interpolateTable;

  function clampValue "Limit x to [lower, upper] without events"
    input Real x, lower, upper;
    output Real y = min(max(x, lower), upper);
    annotation(Inline = true);
  end clampValue;

  constant Real period = 0.125;
  constant Real degree = 0.017453292519943295;
  constant Real gravity = 9.81;
  Real referenceForce = 0.6 * airspeed ^ 2 * wingArea "Dynamic pressure times wingArea";
  Real liftCoefficient = interpolateTable(
    angleOfAttack, {-15, 0, 12, 17, 21, 30}, {-0.9, 0.6, 1.8, 2.1, 2.0, 1.5});
  Real momentCoefficient = interpolateTable(
    angleOfAttack, {-15, 5, 13, 18, 30}, {0.28, 0, -0.11, -0.13, -0.45});
  discrete Real measuredAngle(start = 5, fixed = true) "vaneAngle, quantised to 0.25 deg";
  discrete Real rateError(start = 0, fixed = true);
  discrete Real integral(start = 0, fixed = true);
  discrete Real command(start = 0, fixed = true);
  discrete Real delayedCommand(start = 0, fixed = true) "command, one period later";
equation
  angleOfAttack = pitch - pathAngle + gust / airspeed / degree;
  der(gust) = (updraft - gust) / 0.5;
  der(vaneAngle) = (angleOfAttack - vaneAngle) / 0.3;
  mass * der(airspeed) = thrust - referenceForce * (0.05 + 0.045 * liftCoefficient ^ 2)
    - mass * gravity * sin(pathAngle * degree);
  mass * airspeed * degree * der(pathAngle) = referenceForce * liftCoefficient
    - mass * gravity * cos(pathAngle * degree);
  der(pitch) = pitchRate;
  inertia * degree * der(pitchRate) = referenceForce * chord
    * (momentCoefficient + degree * (1.4 * elevator - 12.5 * pitchRate * chord / airspeed));
  der(elevator) = clampValue((delayedCommand - elevator) / 0.15, -maxElevatorRate, maxElevatorRate);
  der(thrust) = (clampValue(55000 + 8000 * (85 - airspeed), 10000, 150000) - thrust) / 5;
algorithm
  when sample(period, period) then
    delayedCommand := command;
    measuredAngle := 0.25 * floor(vaneAngle / 0.25 + 0.5);
    isProtected := measuredAngle > (if isProtected then releaseAngle else engageAngle);
    // The rate command fades out towards the attitude limits of -15 and 30 deg.
    rateError := clampValue(maxPitchRate * stick, 0.5 * (-15 - pitch), 0.5 * (30 - pitch));
    if isProtected then
      rateError := min(rateError, 0.8 * (protectedAngle - measuredAngle));
    end if;
    rateError := rateError - pitchRate;
    command := clampValue(kp * rateError + integral, -15, 25);
    // Back-calculation anti-windup acts on the deflection limits, not on the rate limit.
    integral := integral + period * (ki * rateError + command - kp * rateError - integral);
  end when;
end AircraftPitch;
