model LinearStage "A carriage between two end stops, positioned by a PID controller over a network"
  input Real target(unit = "m", min = -0.12, max = 0.12, start = 0) "Wanted position";
  input Real load(unit = "N", min = -8, max = 8, start = 0) "Force of the process on the carriage";

  output Real position(unit = "m", start = 0, fixed = true, nominal = 0.1) "From the middle";
  output Real speed(unit = "m/s", start = 0, fixed = true) "Speed of the carriage";
  discrete output Real force(unit = "N", start = 0, fixed = true) "Force of the motor";

  parameter Real mass(unit = "kg") = 5 "Mass of the carriage";
  parameter Real friction(unit = "N.s/m") = 15 "Viscous friction";
  parameter Real travel(unit = "m") = 0.1 "Distance from the middle to each stop";
  parameter Real restitution = 0.5 "Share of its speed with which the carriage rebounds";
  parameter Real maxForce(unit = "N") = 15 "Limit of the motor";
  parameter Real kp(unit = "N/m") = 200 "Proportional gain";
  parameter Real ki(unit = "N/(m.s)") = 300 "Integral gain";
  parameter Real kd(unit = "N.s/m") = 35 "Gain on the measured speed";

  discrete Real integral(unit = "N", start = 0, fixed = true) "Integral part, free to wind up";
  Boolean resting(start = false, fixed = true) "The carriage is pressed against a stop";
protected
  constant Real period = 0.02;
  discrete Real command(start = 0, fixed = true);
  discrete Real inTransit(start = 0, fixed = true) "A command takes two periods to reach the motor";
equation
  der(position) = speed;
  der(speed) = if resting then 0 else (force + load - friction * speed) / mass;

  // OpenModelica sums the periods. A tick that rounding puts just after a sample stalls FMPy's own
  // solver loop, so the ticks run early by a little more than the rounding.
  when sample(period, period * (1 - 2e-13)) then
    integral = pre(integral) + period * ki * (target - position);
    command = min(max(kp * (target - position) + integral - kd * pre(speed), -maxForce), maxForce);
    inTransit = pre(command);
    force = pre(inTransit);
  end when;

  // Slow impacts do not rebound, or there would be infinitely many.
  when abs(position) > travel then
    resting = abs(pre(speed)) < 0.01 and (pre(force) + load) * position > 0;
    reinit(speed, if resting then 0 else -restitution * pre(speed));
    reinit(position, sign(position) * (travel - 1e-7));
  elsewhen pre(resting) and (pre(force) + load) * position < 0 then
    resting = false;
  end when;
end LinearStage;
