model ColdStore "A cold room whose thermostat must let the compressor run and rest for a while"
  input Real door(unit = "1", min = 0, max = 1, start = 0) "Share of the time that the door is open";
  input Real setPoint(unit = "degC", min = 1, max = 5, start = 3) "Setting of the thermostat";

  output Real air(unit = "degC") "Air temperature, as a noisy logger records it";
  output Real goods(unit = "degC", start = 3, fixed = true) "Temperature of the goods";
  output Boolean cooling(start = false, fixed = true) "The compressor runs";

  parameter Real ambient(unit = "degC") = 25 "Temperature outside";
  parameter Real band(unit = "K") = 1 "The thermostat switches this far from its setting";
  parameter Real minimumRun(unit = "s") = 120 "Shortest run of the compressor";
  parameter Real minimumRest(unit = "s") = 300 "Shortest rest of the compressor";
  parameter Real noise(unit = "K") = 0.03 "Standard deviation of the logger's error";
  parameter Integer seed(min = 1) = 20231 "Seed of the logger's error";

  Real trueAir(unit = "degC", start = 3, fixed = true) "Air temperature";
  Real coil(unit = "degC", start = 3, fixed = true) "Temperature of the evaporator coil";
  discrete Real lockedUntil(unit = "s", start = 60, fixed = true) "End of the run or rest";
protected
  // Heat capacities in J/K, conductances in W/K.
  constant Real airCapacity = 200e3;
  constant Real coilCapacity = 40e3;
  constant Real goodsCapacity = 750e3;
  constant Real wallConductance = 30;
  constant Real doorConductance = 300;
  constant Real coilConductance = 500;
  constant Real goodsConductance = 250;

  function nextRandom "The minimal standard generator of Park and Miller, exact in doubles"
    input Real state;
    output Real next = mod(16807 * state, 2147483647);
  end nextRandom;

  Real leak = (wallConductance + doorConductance * door) * (ambient - trueAir);
  Real toCoil = coilConductance * (trueAir - coil);
  Real toGoods = goodsConductance * (trueAir - goods);
  Real extracted = if cooling then 4500 + 120 * coil else 0 "Less from a colder coil";
  discrete Real random(start = seed, fixed = true);
  discrete Real error(start = 0, fixed = true);
equation
  der(trueAir) = (leak - toCoil - toGoods) / airCapacity;
  der(coil) = (toCoil - extracted) / coilCapacity;
  der(goods) = toGoods / goodsCapacity;
  air = trueAir + error;

  when time >= pre(lockedUntil)
      and (if pre(cooling) then setPoint - trueAir else trueAir - setPoint) > band then
    cooling = not pre(cooling);
    lockedUntil = time + (if cooling then minimumRun else minimumRest);
  end when;

  when sample(10, 10) then
    random = nextRandom(pre(random));
    error = noise * sqrt(12) * (random / 2147483647 - 0.5);
  end when;
end ColdStore;
