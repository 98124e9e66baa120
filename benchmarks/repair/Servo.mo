model Servo "A mass under PID control through a lagging actuator. High gains make it unstable."
  parameter Real kp = 2;
  parameter Real ki = 0.5;
  parameter Real kd = 2;
  input Real force(unit = "N");
  output Real position(unit = "m", start = 0, fixed = true);
  output Real speed(unit = "m/s", start = 0, fixed = true);
  output Real accumulated(start = 0, fixed = true);
  output Real effort(unit = "N", start = 0, fixed = true);
equation
  0.2 * der(effort) = -(kp * position + ki * accumulated + kd * speed) - effort;
  der(accumulated) = position;
  der(position) = speed;
  der(speed) = force + effort - 0.4 * speed - position;
end Servo;
