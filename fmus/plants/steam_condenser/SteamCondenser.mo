// After S. Yaghoubi and G. Fainekos, "Gray-box Adversarial Testing for Control Systems with Machine
// Learning Components" (HSCC 2019), as used in ARCH-COMP. The original states no units.
model SteamCondenser "A condenser whose cooling water is set by a recurrent neural network"
  input Real Fs(unit = "kg/s", min = 3.99, max = 4.01, start = 4) "Steam flow";

  output Real T(unit = "degC", start = 80, fixed = true) "Outlet temperature of the cooling water";
  output Real Fcw(unit = "kg/s", start = nominalFlow, fixed = true) "Flow of cooling water";
  output Real Q(unit = "kW") "Heat flow into the cooling water";
  output Real pressure(unit = "kPa", start = 90, fixed = true) "Measured pressure";

  parameter Real inletTemperature(unit = "degC") = 60 "Inlet temperature of the cooling water";
  parameter Real sensorLag(unit = "s") = 0.5 "Time constant of the pressure sensor";

  Real P(unit = "kPa", start = 90, fixed = true) "Pressure in the condenser";
  Real x[3](each start = 0, each fixed = true) "The neurons' outputs, lagged once";
  Real z[3](each start = 0, each fixed = true) "The neurons' outputs, lagged twice";
protected
  constant Real nominalFlow = 107.8880952381;

  constant Real pressures[:] = {50, 60, 70, 80, 90, 100, 110};
  constant Real saturationTemperatures[:] = {
    81.3167, 85.9258, 89.9315, 93.4854, 96.6870, 99.6059, 102.2923};
  constant Real latentHeats[:] = {
    2305.42, 2293.64, 2283.30, 2274.05, 2265.65, 2257.92, 2250.76};

  constant Real errorLow = -3.7742393716738434;
  constant Real errorHigh = 5.7997431225043385;
  constant Real commandLow = -30.855068745036114;
  constant Real commandHigh = 66.879264965962932;
  constant Real w[3] = {
    -0.36932254958803395, 0.37111199431650393, -0.52736280584118833};
  constant Real b[3] = {
    0.40129050296348601, -0.12475735064274925, -1.3584541012442735};
  constant Real d[3] = {
    -0.22749313555095124, 2.0804967759906643, -0.56644809886208158};
  constant Real X[3, 3] = {
    {0.44769854454577174, 1.1961840315574388, 1.1412233787458486},
    {-0.16668730359454359, -0.016432941671533533, -0.22132796342367161},
    {0.24187644262601646, -0.66963285238228187, -1.0984401489322673}};
  constant Real Z[3, 3] = {
    {0.72001623019786209, -0.37547125154051064, -0.61546760904874331},
    {-0.037206224095552992, 0.059874671921603305, 0.080202592729115826},
    {0.029109804692608397, 1.3722216833345802, 0.66166906669524039}};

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

  Real Ts = linear(pressures, saturationTemperatures, P);
  Real meanDifference = (T - inletTemperature) / log((Ts - inletTemperature) / (Ts - T));
  Real setPoint = if time < 2 then 90 else 87;
  Real scaledError = 2 * (pressure - setPoint - errorLow) / (errorHigh - errorLow) - 1;
  Real neurons[3] = tanh(w * scaledError + X * x + Z * z + b);
  Real scaledCommand = d * neurons - 0.33227866684137108;
  Real command = commandLow + (scaledCommand + 1) * (commandHigh - commandLow) / 2;
equation
  Q = meanDifference / (0.0872924756541668 / Fcw ^ 0.8 + 0.00073786772008033);
  // The original takes Ts in degrees Celsius here, not in kelvin.
  der(P) = 0.461526 / 3 * Ts * (Fs - Q / linear(pressures, latentHeats, P));
  der(T) = (Q / 4.2 + Fcw * (inletTemperature - T)) / 500;
  der(Fcw) = min(max(nominalFlow + command, 0), 200) - Fcw;
  der(pressure) = (P - pressure) / sensorLag;
  der(x) = neurons - 10 * x;
  der(z) = x - 10 * z;
end SteamCondenser;
