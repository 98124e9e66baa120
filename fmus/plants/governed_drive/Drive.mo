model Drive "A motor that turns a load through a lagging torque loop"
  input Real torque(unit = "N.m") "Commanded torque";
  input Real load(unit = "N.m", min = 0, max = 30) "Torque that the process takes";
  output Real speed(unit = "rad/s", start = 60, fixed = true);
  parameter Real inertia(unit = "kg.m2") = 1.5;
  parameter Real friction(unit = "N.m.s/rad") = 0.1;
  parameter Real lag(unit = "s") = 0.3;
  Real applied(unit = "N.m", start = 6, fixed = true);
equation
  lag * der(applied) = torque - applied;
  inertia * der(speed) = applied - load - friction * speed;
  annotation(experiment(StopTime = 30));
end Drive;
