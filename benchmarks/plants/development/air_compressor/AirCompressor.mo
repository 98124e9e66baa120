// Hysteresis, two dwell timers, measurement noise, and a delivery that no output shows.
model AirCompressor "A screw compressor that loads, idles and stops, with a receiver and a ring main"
  type Mode = enumeration(Loaded, Idling, Stopped, Starting);

  input Real tools(unit = "1", min = 0, max = 1, start = 0) "Use of the tools on the ring main";
  input Real blaster(unit = "1", min = 0, max = 1, start = 0) "Use of the blaster at the receiver";

  output Real receiver(unit = "bar") "Pressure in the receiver, from a noisy gauge";
  output Real ringMain(unit = "bar") "Pressure in the ring main, from a noisy gauge";
  output Real power(unit = "kW") "Power of the motor";

  parameter Real loadPressure(unit = "bar") = 7 "The compressor loads below this";
  parameter Real idlePressure(unit = "bar") = 7.6 "The compressor idles above this";
  parameter Real runOn(unit = "s") = 40 "Idle time after which the motor stops";
  parameter Real runUp(unit = "s") = 20 "Time from starting the motor to loading";
  parameter Real capacity(unit = "m3/s") = 0.1 "Free air delivery";
  parameter Real noise(unit = "bar") = 0.005 "Standard deviation of the gauges' errors";
  parameter Integer seed(min = 1) = 77003 "Seed of the gauges' errors";

  Real receiverPressure(unit = "bar", start = 7.2, fixed = true) "Pressure in the receiver";
  Real mainPressure(unit = "bar", start = 7.2, fixed = true) "Pressure in the ring main";
  Real delivery(unit = "m3/s", start = 0, fixed = true, nominal = 0.1) "Free air delivered";
  Mode mode(start = Mode.Loaded, fixed = true) "State of the compressor";
  discrete Real entered(unit = "s", start = 0, fixed = true) "When that state began";
protected
  function nextRandom "The minimal standard generator of Park and Miller, exact in doubles"
    input Real state;
    output Real next = mod(16807 * state, 2147483647);
  end nextRandom;

  Real drop = receiverPressure - mainPressure;
  Real throughDryer = 0.1 * drop / (drop ^ 2 + 0.05 ^ 2) ^ 0.25 "Turbulent, except near zero";
  discrete Real random[2](each start = seed, each fixed = true);
  discrete Real error[2](each start = 0, each fixed = true);
equation
  der(delivery) = ((if mode == Mode.Loaded then capacity else 0) - delivery) / 3;
  der(receiverPressure) = (delivery - throughDryer - 0.04 * blaster * receiverPressure / 7) / 1.5;
  der(mainPressure) = (throughDryer - (0.002 + 0.045 * tools) * mainPressure / 7) / 0.5;
  receiver = receiverPressure + error[1];
  ringMain = mainPressure + error[2];
  power = (if mode == Mode.Stopped then 0 else 10) + 38 * delivery * receiverPressure;

  when pre(mode) == Mode.Loaded and receiverPressure > idlePressure then
    mode = Mode.Idling;
  elsewhen pre(mode) == Mode.Idling and receiverPressure < loadPressure
      or pre(mode) == Mode.Starting and time >= pre(entered) + runUp then
    mode = Mode.Loaded;
  elsewhen pre(mode) == Mode.Idling and time >= pre(entered) + runOn then
    mode = Mode.Stopped;
  elsewhen pre(mode) == Mode.Stopped and receiverPressure < loadPressure then
    mode = Mode.Starting;
  end when;
  when change(mode) then
    entered = time;
  end when;

  when sample(0.5, 0.5) then
    random[1] = nextRandom(pre(random[2]));
    random[2] = nextRandom(random[1]);
    error = {noise * sqrt(12) * (random[i] / 2147483647 - 0.5) for i in 1:2};
  end when;
end AirCompressor;
