// After the demonstration model of The MathWorks, proposed as a benchmark by B. Hoxha, H. Abbas and
// G. Fainekos (ARCH 2014), as used in ARCH-COMP. The inertias include the conversion to rev/min.
model AutomaticTransmission "Engine, torque converter and four gears with sampled shift logic"
  type Phase = enumeration(Steady, Up, Down);

  input Real throttle(unit = "%", min = 0, max = 100, start = 0) "Throttle opening";
  input Real brake(unit = "ft.lbf", min = 0, max = 325, start = 0) "Brake torque";

  output Real speed(unit = "mph") "Vehicle speed";
  output Real RPM(unit = "rev/min", start = 1000, fixed = true) "Engine speed";
  output Integer gear(min = 1, max = 4, start = 1, fixed = true) "Gear in force";

  parameter Real engineInertia = 0.021991488283555904 "Inertia of engine and impeller";
  parameter Real vehicleInertia = 12.094147857312473 "Inertia of the vehicle at the wheels";
  parameter Real finalDrive = 3.23 "Final drive ratio";
  parameter Real wheelRadius(unit = "ft") = 1 "Wheel radius";
  parameter Real rollingLoad(unit = "ft.lbf") = 40 "Constant road load";
  parameter Real dragLoad = 0.02 "Road load per squared speed";
  parameter Integer wait = 2 "Ticks for which a shift must be wanted";

  Real wheelSpeed(unit = "rev/min", start = 0, fixed = true) "Wheel speed";
  Phase phase(start = Phase.Steady, fixed = true) "The shift that is being waited for";
protected
  constant Real pi = 3.141592653589793;
  constant Real period = 0.04;
  constant Real gearRatios[:] = {2.393, 1.450, 1.000, 0.677};

  constant Real engineThrottles[:] = {0, 20, 30, 40, 50, 60, 70, 80, 90, 100};
  constant Real engineSpeeds[:] = {
    800, 1200, 1600, 2000, 2400, 2800, 3200, 3600, 4000, 4400, 4800};
  constant Real engineTorques[:, :] = {
    {-40, -44, -49, -53, -57, -61, -65, -70, -74, -78, -82},
    {215, 117, 85, 66, 44, 29, 10, -2, -13, -22, -32},
    {245, 208, 178, 148, 122, 104, 85, 66, 48, 33, 18},
    {264, 260, 241, 219, 193, 167, 152, 133, 119, 96, 85},
    {264, 279, 282, 275, 260, 238, 223, 208, 189, 171, 152},
    {267, 290, 293, 297, 290, 275, 260, 256, 234, 212, 193},
    {267, 297, 305, 305, 305, 301, 293, 282, 267, 249, 226},
    {267, 301, 308, 312, 319, 323, 319, 316, 297, 279, 253},
    {267, 301, 312, 319, 327, 327, 327, 327, 312, 293, 267},
    {267, 301, 312, 319, 327, 334, 334, 334, 319, 305, 275}};

  constant Real speedRatios[:] = {
    0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.81, 0.82, 0.83, 0.84, 0.85, 0.86, 0.87, 0.88,
    0.89, 0.9, 0.92, 0.94};
  constant Real capacities[:] = {
    137.4652089938, 137.0650191569, 135.864449646, 135.6643547275, 137.565256453, 140.3665853117,
    145.2689108144, 152.8725177165, 162.9773110996, 164.2779280697, 166.1788297953,
    167.9796840616, 170.0806807056, 172.781962105, 175.3831960452, 179.5851893332, 183.5870877028,
    189.8900776348, 197.6937794554, 215.9024170369, 244.5159903791};
  constant Real torqueRatios[:] = {
    2.232, 2.075, 1.975, 1.846, 1.72, 1.564, 1.409, 1.254, 1.096, 1.08, 1.061, 1.043, 1.028,
    1.012, 1.002, 1.002, 1.001, 0.998, 0.999, 1.001, 1.002};

  constant Real gears[:] = {1, 2, 3, 4};
  constant Real upThrottles[:] = {0, 25, 35, 50, 90, 100};
  constant Real upSpeeds[:, :] = {
    {10, 30, 50, 1000000},
    {10, 30, 50, 1000000},
    {15, 30, 50, 1000000},
    {23, 41, 60, 1000000},
    {40, 70, 100, 1000000},
    {40, 70, 100, 1000000}};
  constant Real downThrottles[:] = {0, 5, 40, 50, 90, 100};
  constant Real downSpeeds[:, :] = {
    {0, 5, 20, 35},
    {0, 5, 20, 35},
    {0, 5, 25, 40},
    {0, 5, 30, 50},
    {0, 30, 50, 80},
    {0, 30, 50, 80}};

  function cell "The interval of a grid that holds x, or the outermost one on its side"
    input Real grid[:];
    input Real x;
    output Integer i = 1;
  algorithm
    while i < size(grid, 1) - 1 and x > grid[i + 1] loop
      i := i + 1;
    end while;
  end cell;

  function linear "Linear interpolation and extrapolation"
    input Real grid[:];
    input Real values[:];
    input Real x;
    output Real y;
  protected
    Integer i = cell(grid, x);
  algorithm
    y := values[i] + (values[i + 1] - values[i]) * (x - grid[i]) / (grid[i + 1] - grid[i]);
  end linear;

  function bilinear "Bilinear interpolation and extrapolation"
    input Real rows[:];
    input Real columns[:];
    input Real values[:, :];
    input Real row;
    input Real column;
    output Real y;
  protected
    Integer i = cell(rows, row);
    Integer j = cell(columns, column);
    Real a = (row - rows[i]) / (rows[i + 1] - rows[i]);
    Real b = (column - columns[j]) / (columns[j + 1] - columns[j]);
  algorithm
    y := (1 - a) * ((1 - b) * values[i, j] + b * values[i, j + 1])
      + a * ((1 - b) * values[i + 1, j] + b * values[i + 1, j + 1]);
  end bilinear;

  discrete Real ratio(start = gearRatios[1], fixed = true);
  Phase wanted(start = Phase.Steady, fixed = true);
  Integer waited(start = 0, fixed = true);
  Real speedRatio = ratio * finalDrive * wheelSpeed / RPM;
  Real impellerTorque = (RPM / linear(speedRatios, capacities, speedRatio)) ^ 2;
  Real engineSurplus =
    bilinear(engineThrottles, engineSpeeds, engineTorques, throttle, RPM) - impellerTorque;
  Real wheelSurplus =
    finalDrive * ratio * linear(speedRatios, torqueRatios, speedRatio) * impellerTorque
    - (rollingLoad + dragLoad * speed ^ 2 + brake);
equation
  speed = 2 * pi * wheelRadius * wheelSpeed * 60 / 5280;
  der(RPM) = (if RPM <= 600 then max(engineSurplus, 0)
              elseif RPM >= 6000 then min(engineSurplus, 0)
              else engineSurplus) / engineInertia;
  // The original's load takes the sign of the speed and chatters at rest. This is its limit.
  der(wheelSpeed) = (if wheelSpeed < 0 then max(wheelSurplus, 0) else wheelSurplus) / vehicleInertia;

  // OpenModelica sums the periods. A tick that rounding puts just after a sample stalls FMPy's own
  // solver loop, so the ticks run early by a little more than the rounding.
  when sample(period, period * (1 - 2e-13)) then
    wanted =
      if speed > bilinear(upThrottles, gears, upSpeeds, throttle, pre(gear)) then Phase.Up
      elseif speed < bilinear(downThrottles, gears, downSpeeds, throttle, pre(gear)) then Phase.Down
      else Phase.Steady;
    waited = if pre(phase) == Phase.Steady then 0 else pre(waited) + 1;
    phase =
      if pre(phase) == Phase.Steady or pre(phase) == wanted and waited < wait then wanted
      else Phase.Steady;
    gear =
      if pre(phase) <> wanted or waited < wait then pre(gear)
      elseif wanted == Phase.Up then min(pre(gear) + 1, 4)
      elseif wanted == Phase.Down then max(pre(gear) - 1, 1)
      else pre(gear);
    ratio = gearRatios[gear];
  end when;
end AutomaticTransmission;
