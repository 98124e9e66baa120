model Absorber "A lightly damped structure with a tuned mass damper."
  parameter Real stiffness = 1.5;
  parameter Real damping = 0.15;
  parameter Real mass = 0.2;
  input Real force(unit = "N");
  output Real sway(unit = "m", start = 0, fixed = true);
  output Real sway_speed(unit = "m/s", start = 0, fixed = true);
  output Real stroke(unit = "m", start = 0, fixed = true);
  output Real stroke_speed(unit = "m/s", start = 0, fixed = true);
equation
  der(sway) = sway_speed;
  der(stroke) = stroke_speed;
  der(sway_speed) = force - 4 * sway - 0.05 * sway_speed + stiffness * stroke + damping * stroke_speed;
  der(stroke_speed) = -(stiffness * stroke + damping * stroke_speed) / mass - der(sway_speed);
end Absorber;
