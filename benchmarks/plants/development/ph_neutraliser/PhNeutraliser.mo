model PhNeutraliser "Acidic waste water, dosed with caustic in a stirred tank ahead of a basin"
  input Real inflow(unit = "l/s", min = 4, max = 12, start = 8) "Flow of waste water";
  input Real acidity(unit = "mmol/l", min = 6, max = 10, start = 8) "Not measured";

  output Real dischargePh(unit = "1") "pH at the outlet of the basin";
  discrete output Real measuredPh(unit = "1", start = 7, fixed = true) "Noisy, delayed probe";
  output Real valve(unit = "1", start = 0.32, fixed = true) "Opening of the caustic valve";

  parameter Real tankVolume(unit = "l") = 800;
  parameter Real basinVolume(unit = "l") = 4000;
  parameter Real maxDose(unit = "mmol/s") = 200 "Caustic flow through the open valve";
  parameter Real setpoint(unit = "1") = 7;
  parameter Real kp(unit = "1") = 0.03 "Valve opening per unit of pH";
  parameter Real integralTime(unit = "s") = 120;
  parameter Real stiction(unit = "1") = 0.015 "Command error at which the valve stem slips";
  parameter Real maxValveRate(unit = "1/s") = 0.01;
  parameter Integer seed(min = 1) = 35171 "Seed of the probe's noise";

  Real inletExcess(unit = "mmol/l", start = 0, fixed = true) "Excess base in the inlet zone";
  Real tankExcess(unit = "mmol/l", start = 0, fixed = true) "Excess base in the bulk of the tank";
  Real basinExcess(unit = "mmol/l", start = 0, fixed = true) "Excess base in the basin";
  Real probePh(unit = "1", start = 7, fixed = true) "pH at the electrode";
  Real filteredFlow(unit = "l/s", start = 8, fixed = true) "Flow meter, for the feedforward";
protected
  function interpolateTable "Linear between ascending breakpoints, constant outside them"
    input Real x;
    input Real breakpoints[:];
    input Real values[size(breakpoints, 1)];
    output Real y;
  algorithm
    y := values[1] + sum((values[i] - values[i - 1])
      * min(max((x - breakpoints[i - 1]) / (breakpoints[i] - breakpoints[i - 1]), 0), 1)
      for i in 2:size(breakpoints, 1));
    annotation(Inline = true);
  end interpolateTable;

  function advanceRandomState "Park-Miller generator, exact in double precision"
    input Real state;
    output Real nextState = mod(16807 * state, 2147483647);
  end advanceRandomState;

  function clampValue "Limit x to [lower, upper] without events"
    input Real x, lower, upper;
    output Real y = min(max(x, lower), upper);
    annotation(Inline = true);
  end clampValue;

  function computePh "Titration curve of the carbonate-buffered water"
    input Real excess "Excess base in mmol/l";
    output Real ph = interpolateTable(excess,
      {-12, -4, -2.2, -1.6, -0.8, 0, 0.4, 0.7, 1.5, 3, 12},
      {2, 2.7, 3.7, 5.5, 6.3, 7, 7.8, 9, 10, 11, 12});
    annotation(Inline = true);
  end computePh;

  constant Real period = 8;
  constant Integer delayCount = 4 "Transport delay of the sample line, in periods";
  discrete Real delayLine[delayCount](each start = 7, each fixed = true);
  discrete Real randomState(start = seed, fixed = true);
  discrete Real integral(start = 0, fixed = true);
  discrete Real demand(start = 0.32, fixed = true);
  discrete Real command(start = 0.32, fixed = true);
  discrete Real stemTarget(start = 0.32, fixed = true) "command at the last slip of the stem";
equation
  der(valve) = clampValue((stemTarget - valve) / 5, -maxValveRate, maxValveRate);
  0.2 * tankVolume * der(inletExcess) = maxDose * valve - inflow * (acidity + inletExcess);
  0.8 * tankVolume * der(tankExcess) = inflow * (inletExcess - tankExcess);
  basinVolume * der(basinExcess) = inflow * (tankExcess - basinExcess);
  der(probePh) = (computePh(tankExcess) - probePh) / 15;
  der(filteredFlow) = (inflow - filteredFlow) / 10;
  dischargePh = computePh(basinExcess);
algorithm
  when sample(period, period) then
    randomState := advanceRandomState(randomState);
    measuredPh := delayLine[delayCount] + 0.06 * (randomState / 2147483647 - 0.5);
    for i in delayCount:-1:2 loop
      delayLine[i] := delayLine[i - 1];
    end for;
    delayLine[1] := probePh;
    // Ratio control: the PI output trims the dose per litre, scaled to a flow of 8 l/s.
    demand := filteredFlow / 8 * (0.32 + integral + kp * (setpoint - measuredPh));
    command := clampValue(demand, 0, 1);
    // Back-calculation anti-windup.
    integral := integral
      + period / integralTime * (kp * (setpoint - measuredPh) + command - demand);
    if abs(command - stemTarget) > stiction then
      stemTarget := command;
    end if;
  end when;
end PhNeutraliser;
