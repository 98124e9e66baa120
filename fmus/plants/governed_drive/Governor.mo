model Governor "A PI speed controller whose integrator winds up at the torque limit"
  input Real target(unit = "rad/s", min = 20, max = 100);
  input Real speed(unit = "rad/s");
  output Real torque(unit = "N.m");
  parameter Real gain(unit = "N.m.s/rad") = 2;
  parameter Real resetTime(unit = "s") = 2;
  parameter Real limit(unit = "N.m") = 40;
  Real integral(unit = "N.m", start = 6, fixed = true);
  Real demand(unit = "N.m");
equation
  der(integral) = gain * (target - speed) / resetTime;
  demand = gain * (target - speed) + integral;
  torque = if demand > limit then limit elseif demand < 0 then 0 else demand;
  annotation(experiment(StopTime = 30));
end Governor;
