// After X. Jin, J. V. Deshmukh, J. Kapinski, K. Ueda and K. Butts, "Powertrain Control Verification
// Benchmark" (HSCC 2014), as used in ARCH-COMP.
model FuelControl "Air path, fuel film and exhaust of an engine under sampled air-fuel control"
  input Real throttle(unit = "deg", min = 0, max = 81.2, start = 0) "Pedal angle";
  input Real engine(unit = "rev/min", min = 900, max = 1100, start = 1000) "Engine speed";

  output Real mu(unit = "1") "Relative error of the air-fuel ratio";
  output Integer mode(min = 0, max = 1, start = 1, fixed = true) "0 in closed loop, 1 in open loop";

  parameter Real airSensorGain = 1 "Tolerance factor of the air-flow sensor";
  parameter Real injectorGain = 1 "Tolerance factor of the fuel injector";
  parameter Real ratioSensorGain = 1 "Tolerance factor of the air-fuel sensor";
  parameter Real faultTime(unit = "s") = 60 "When the air-fuel sensor fails";

  Real pedal(unit = "deg", start = 0, fixed = true) "Lagged pedal angle";
  Real p(unit = "bar", start = 0.982, fixed = true) "Manifold pressure";
  Real film(unit = "g", start = 0.0112, fixed = true, nominal = 0.01) "Mass of the fuel film";
  Real exhaustRatio(start = 14.7, fixed = true) "Air-fuel ratio in the exhaust";
  Real sensorRatio(start = 14.7, fixed = true) "Air-fuel ratio at the sensor";
  Real travel(start = 0, fixed = true) "Lengths of the exhaust pipe that gas has travelled";

  discrete Real Fc(unit = "g/s", start = 0.1726, fixed = true) "Fuel command";
  discrete Real setPoint(start = 14.7, fixed = true) "Wanted air-fuel ratio";
  discrete Real pressureEstimate(unit = "bar", start = 0.982, fixed = true) "Estimate of p";
  discrete Real integral(start = 0, fixed = true) "Integral part of the fuel correction";
  Boolean power(start = false, fixed = true) "The throttle asks for a rich mixture";
  Boolean fault(start = false, fixed = true) "The air-fuel sensor has failed";
protected
  constant Real pi = 3.141592653589793;
  constant Real period = 0.01;

  constant Real filmSpeeds[:] = {1000, 1500, 2000, 2500, 3000};
  constant Real filmCharges[:] = {0.1, 0.2, 0.3, 0.4};
  constant Real directShares[:, :] = {
    {0.80, 0.70, 0.66, 0.60},
    {0.70, 0.66, 0.66, 0.60},
    {0.70, 0.65, 0.63, 0.60},
    {0.80, 0.73, 0.66, 0.60},
    {0.90, 0.85, 0.80, 0.70}};
  constant Real filmTimes[:, :] = {
    {0.40, 0.22, 0.20, 0.35},
    {0.30, 0.22, 0.22, 0.30},
    {0.35, 0.40, 0.50, 0.45},
    {0.30, 0.35, 0.40, 0.50},
    {0.20, 0.50, 0.35, 0.40}};

  constant Real delaySpeeds[:] = {800, 1000, 1500, 2000, 3000};
  constant Real delayCharges[:] = {0.05, 0.15, 0.20, 0.25};
  constant Real delays[:, :] = {
    {0.80, 0.40, 0.30, 0.25},
    {0.60, 0.30, 0.25, 0.20},
    {0.40, 0.20, 0.20, 0.20},
    {0.30, 0.20, 0.20, 0.20},
    {0.20, 0.20, 0.20, 0.20}};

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

  function pumping "Air flow into the cylinders"
    input Real p;
    input Real omega;
    output Real q = -0.366 + 0.08979 * p * omega - 0.0337 * p ^ 2 * omega + 0.0001 * p * omega ^ 2;
  end pumping;

  function orifice "Share of the choked flow that passes the throttle, negative if it flows back"
    input Real p;
    output Real share;
  protected
    Real r = max(min(p, 1 / p), 0.5);
  algorithm
    share := sign(1 - p) * 2 * sqrt(r - r ^ 2);
  end orifice;

  Real n = min(max(engine, 900), 1100);
  Real omega = n * pi / 30;
  Real angle = min(max(pedal + 8.8, 0), 90);
  Real throttleAir =
    (2.821 - 0.05231 * angle + 0.10299 * angle ^ 2 - 0.00063 * angle ^ 3) * orifice(p);
  Real cylinderAir = 0.9 * pumping(p, omega);
  Real charge = pi * cylinderAir / omega;
  Real directShare = bilinear(filmSpeeds, filmCharges, directShares, n, charge);
  Real evaporation = film / bilinear(filmSpeeds, filmCharges, filmTimes, n, charge);
  Real measuredRatio = ratioSensorGain * (if time < faultTime then sensorRatio else -1);
  Integer ticks(start = 0, fixed = true);
  discrete Real airEstimate(start = 0, fixed = true);
  discrete Real correction(start = 1, fixed = true);

  // The exhaust pipe is a conveyor belt of parcels, one for each period, oldest first. Unlike
  // spatialDistribution, it does not depend on the steps that the solver takes.
  constant Integer parcels = 45;
  discrete Real parcelTravel[parcels](
    start = {0.033 * (i - parcels - 0.5) for i in 1:parcels}, each fixed = true);
  discrete Real parcelRatio[parcels](each start = 14.7, each fixed = true);
  discrete Real openingTravel(start = 0, fixed = true);
  discrete Real openingRatio;
  discrete Real closingRatio(start = 14.7, fixed = true);
initial equation
  openingRatio = cylinderAir / (directShare * injectorGain * Fc + evaporation);
equation
  der(pedal) = (throttle - pedal) / 0.1;
  der(p) = 0.41328 * (throttleAir - cylinderAir);
  der(film) = (1 - directShare) * injectorGain * Fc - evaporation;
  der(travel) = 1 / bilinear(delaySpeeds, delayCharges, delays, n, charge);
  der(exhaustRatio) = 10 * (linear(parcelTravel, parcelRatio, travel - 1) - exhaustRatio);
  der(sensorRatio) = 50 * (exhaustRatio - sensorRatio);
  mu = if ticks < 100 then 0 else sensorRatio / setPoint - 1;

  // OpenModelica sums the periods. A tick that rounding puts just after a sample stalls FMPy's own
  // solver loop, so the ticks run early by a little more than the rounding.
  when sample(period, period * (1 - 2e-13)) then
    ticks = pre(ticks) + 1;
    // The original compares in single precision, in which a pedal of 61.2 does reach 70.
    power = angle >= (if pre(power) then 50 else 70 - 4e-6);
    fault = pre(fault) or measuredRatio <= -1;
    mode = if fault or power or ticks < 1000 then 1 else 0;
    setPoint = if power and ticks >= 1000 then 12.5 else 14.7;

    airEstimate = pumping(pre(pressureEstimate), omega);
    pressureEstimate =
      pre(pressureEstimate) + period * 0.41328 * (airSensorGain * throttleAir - airEstimate);
    integral = pre(integral) + (if mode == 0 then period * 0.14 * (measuredRatio - setPoint) else 0);
    correction = if mode == 0 then max(0, 1 + 0.04 * (measuredRatio - setPoint) + integral) else 1;
    Fc = min(max(correction * airEstimate / setPoint, 0.13), 1.66);

    closingRatio = cylinderAir / (directShare * injectorGain * pre(Fc) + evaporation);
    openingRatio = cylinderAir / (directShare * injectorGain * Fc + evaporation);
    openingTravel = travel;
    for i in 1:parcels - 1 loop
      parcelTravel[i] = pre(parcelTravel[i + 1]);
      parcelRatio[i] = pre(parcelRatio[i + 1]);
    end for;
    parcelTravel[parcels] = (pre(openingTravel) + travel) / 2;
    parcelRatio[parcels] = (pre(openingRatio) + closingRatio) / 2;
  end when;
end FuelControl;
