model DrumBoiler "A bark-fired drum boiler with pressure control and three-element level control"
  input Real steamValve(unit = "1", min = 0.5, max = 0.95, start = 0.7) "Consumers' valve opening";
  input Real fuelQuality(unit = "1", min = 0.88, max = 1.12, start = 1) "Relative heating value";
  input Real feedTemperature(unit = "degC", min = 130, max = 190, start = 160);

  output Real level(unit = "mm") "Two-phase level, relative to the drum's centre line";
  output Real pressure(unit = "bar", start = 100, fixed = true);
  output Real steamFlow(unit = "kg/s");
  output Real feedFlow(unit = "kg/s", start = 42, fixed = true);

  parameter Real ratedFlow(unit = "kg/s") = 60;
  parameter Real pressureSetpoint(unit = "bar") = 100;
  parameter Real pumpPressure(unit = "bar") = 135;
  parameter Real storageCapacity(unit = "kg/bar") = 190;
  parameter Real massPerLevel(unit = "kg/mm") = 10;
  parameter Real strokeTime(unit = "s") = 90 "Full travel of the feed valve";
  parameter Real maxFuelRate(unit = "kg/s2") = 0.25;
  parameter Real pressureGain = 1.1 "kg/s per bar";
  parameter Real pressureIntegralTime(unit = "s") = 400;
  parameter Real levelGain = 0.13 "kg/s per mm";
  parameter Real levelIntegralTime(unit = "s") = 260;
  parameter Real ventOpenPressure(unit = "bar") = 110;
  parameter Real ventClosePressure(unit = "bar") = 106;
  parameter Real period(unit = "s") = 7.5;
  constant Integer delaySteps = 4 "Dead time of the fuel conveyor, in periods";

  Real fuelFlow(unit = "kg/s", start = 42, fixed = true) "As the equivalent steam flow";
  Real heatRelease(unit = "kg/s", start = 42, fixed = true) "As the equivalent steam flow";
  Real liquidLevel(unit = "mm", start = 0, fixed = true) "Contribution of the water mass to level";
  Real swell(unit = "mm", start = 0, fixed = true) "Contribution of the steam bubbles to level";
  Real feedValve(unit = "1", start = 0.6, fixed = true);
  Real filteredLevel(unit = "mm", start = 0, fixed = true);
  Real subcooling(unit = "1") "1 at a feedTemperature of 160 degC";
  Real pressureRate(unit = "bar/s");
  Real steadySwell(unit = "mm");
  Real ventFlow(unit = "kg/s");
  Boolean isVenting(start = false, fixed = true);
  discrete Real measuredLevel(unit = "mm", start = 0, fixed = true) "Resolution of 2 mm";
  discrete Real levelIntegral(unit = "kg/s", start = 0, fixed = true);
  discrete Real feedSetpoint(unit = "kg/s", start = 42, fixed = true);
  discrete Real valveCommand(unit = "1", start = 0.6, fixed = true);
  discrete Real pressureIntegral(unit = "kg/s", start = 0, fixed = true);
  discrete Real fuelCommand(unit = "kg/s", start = 42, fixed = true);
  discrete Real conveyor[delaySteps](each start = 42, each fixed = true) "Delayed fuelCommand";
equation
  ventFlow = if isVenting then 12 else 0;
  steamFlow = ratedFlow * steamValve * pressure / pressureSetpoint + ventFlow;
  subcooling = (311 - feedTemperature) / 151;
  pressureRate = (heatRelease - 0.75 * steamFlow - 0.25 * subcooling * feedFlow) / storageCapacity;
  der(pressure) = pressureRate;
  der(fuelFlow) = min(max((conveyor[delaySteps] - fuelFlow) / 8, -maxFuelRate), maxFuelRate);
  der(heatRelease) = (fuelQuality * fuelFlow - heatRelease) / 45;

  // Falling pressure flashes water to steam, and subcooled feed water condenses bubbles.
  steadySwell = 170 * (sqrt(heatRelease / 42) - 1) - 800 * pressureRate
    - 1.2 * (subcooling * feedFlow - 42);
  der(swell) = (steadySwell - swell) / 14;
  der(liquidLevel) = (feedFlow - steamFlow) / massPerLevel;
  level = liquidLevel + swell;
  der(filteredLevel) = (level - filteredLevel) / 10;

  der(feedValve) = min(max((valveCommand - feedValve) / 4, -1 / strokeTime), 1 / strokeTime);
  der(feedFlow) = (70 * feedValve * sqrt(max(pumpPressure - pressure, 1) / 35) - feedFlow) / 4;

  when sample(period, period) then
    isVenting = pressure > (if pre(isVenting) then ventClosePressure else ventOpenPressure);
    measuredLevel = 2 * floor(filteredLevel / 2 + 0.5);
    levelIntegral = min(max(
      pre(levelIntegral) - levelGain * measuredLevel * period / levelIntegralTime, -15), 15);
    feedSetpoint = pre(steamFlow) + levelIntegral - levelGain * measuredLevel;
    valveCommand = min(max(pre(valveCommand) + 0.005 * (feedSetpoint - feedFlow), 0.05), 1);
    pressureIntegral = min(max(pre(pressureIntegral)
      + pressureGain * (pressureSetpoint - pressure) * period / pressureIntegralTime, -12), 12);
    fuelCommand = min(max(0.7 * pre(steamFlow) + 12.6 + pressureIntegral
      + pressureGain * (pressureSetpoint - pressure), 18), 66);
    conveyor[1] = pre(fuelCommand);
    for index in 2:delaySteps loop
      conveyor[index] = pre(conveyor[index - 1]);
    end for;
  end when;
end DrumBoiler;
