model Greenhouse "A tomato greenhouse with pipe heating, roof vents and a thermal screen, from midnight"
  input Real clearness(unit = "1", min = 0.2, max = 1, start = 0.6) "1 is a cloudless sky";
  input Real temperatureOffset(unit = "K", min = -3, max = 3, start = 0) "From the daily cycle";
  input Real windSpeed(unit = "m/s", min = 1, max = 8, start = 4.5);

  output Real airTemperature(unit = "degC", start = 17, fixed = true);
  output Real relativeHumidity(unit = "%");
  output Real fruitTemperature(unit = "degC", start = 18, fixed = true);
  output Real dewPoint(unit = "degC");
  output Real ventOpening(unit = "1", start = 0, fixed = true);

  // Capacities, conductances and flows are per square metre of floor.
  parameter Real airCapacity(unit = "J/(m2.K)") = 24000 "Includes leaves and structure";
  parameter Real pipeCapacity(unit = "J/(m2.K)") = 9000;
  parameter Real floorCapacity(unit = "J/(m2.K)") = 150000;
  parameter Real meanHeight(unit = "m") = 6;
  parameter Real fruitTimeConstant(unit = "s") = 4200;
  parameter Real ventStrokeTime(unit = "s") = 2400;
  parameter Real maxBoilerPower(unit = "W/m2") = 170;
  parameter Real nightSetpoint(unit = "degC") = 17;
  parameter Real daySetpoint(unit = "degC") = 20;
  parameter Real humidityLimit(unit = "%") = 82;
  parameter Real screenDwellTime(unit = "s") = 2700;
  parameter Real transpirationTable[:, 2] = [0, 0.009; 100, 0.018; 300, 0.048; 600, 0.075]
    "From irradiance in W/m2 to transpiration in g/(m2.s), at a vapour deficit of 4 g/m3";

  Real pipeTemperature(unit = "degC", start = 35, fixed = true);
  Real floorTemperature(unit = "degC", start = 18, fixed = true);
  Real vapourDensity(unit = "g/m3", start = 10.5, fixed = true);
  Real screenClosure(unit = "1", start = 1, fixed = true);
  Real stomatalIrradiance(unit = "W/m2", start = 0, fixed = true) "The stomata lag the light";
  Real irradiance(unit = "W/m2");
  Real outdoorTemperature(unit = "degC");
  Real coverTemperature(unit = "degC");
  Real saturationDensity(unit = "g/m3");
  Real airExchange(unit = "m/s");
  Real pipeHeat(unit = "W/m2");
  Real transpiration "g/(m2.s)";
  Real condensation "On the cover, in g/(m2.s)";
  discrete Real measuredTemperature(unit = "degC", start = 17, fixed = true);
  discrete Real measuredHumidity(unit = "%", start = 72, fixed = true);
  discrete Real setpoint(unit = "degC", start = 17, fixed = true);
  discrete Real heatingIntegral(unit = "degC", start = 35, fixed = true);
  discrete Real pipeCommand(unit = "degC", start = 35, fixed = true);
  discrete Real supplyTemperature(unit = "degC", start = 35, fixed = true) "Delayed pipeCommand";
  discrete Real ventCommand(unit = "1", start = 0, fixed = true);
  discrete Real screenSwitchTime(unit = "s", start = -1e4, fixed = true);
  Boolean isScreenRequested(start = true, fixed = true);
protected
  function interpolateTable "Linear interpolation, constant beyond the first and last row of table"
    input Real table[:, 2];
    input Real x;
    output Real y;
  algorithm
    y := table[1, 2];
    for row in 2:size(table, 1) loop
      y := y + (table[row, 2] - table[row - 1, 2])
        * min(max((x - table[row - 1, 1]) / (table[row, 1] - table[row - 1, 1]), 0), 1);
    end for;
  end interpolateTable;

  function computeSaturationDensity "In g/m3; an exponential fit for 5 to 30 degC"
    input Real temperature;
    output Real density = 5.08 * exp(0.0607 * temperature);
  end computeSaturationDensity;

  constant Real period = 450;
  constant Real dayFrequency = 6.283185307179586 / 86400;
equation
  irradiance = 620 * clearness * max(-cos(dayFrequency * time), 0);
  outdoorTemperature = 9 - 4 * cos(dayFrequency * (time - 9000)) + temperatureOffset;
  coverTemperature = outdoorTemperature + (0.4 - 0.15 * screenClosure) * (airTemperature - outdoorTemperature);
  airExchange = (3e-4 + 0.005 * ventOpening) * (0.8 + 0.4 * windSpeed) * (1 - 0.4 * screenClosure);
  pipeHeat = 3.6 * (pipeTemperature - airTemperature);
  pipeCapacity * der(pipeTemperature)
    = min(max(30 * (supplyTemperature - pipeTemperature), 0), maxBoilerPower) - pipeHeat;
  airCapacity * der(airTemperature) = pipeHeat + (0.62 - 0.15 * screenClosure) * irradiance
    - 2450 * transpiration + 5 * (floorTemperature - airTemperature)
    - ((5 + 0.3 * windSpeed) * (1 - 0.45 * screenClosure) + 1200 * airExchange)
      * (airTemperature - outdoorTemperature);
  floorCapacity * der(floorTemperature) = 5 * (airTemperature - floorTemperature) + 0.06 * irradiance;
  der(fruitTemperature) = (airTemperature + 0.002 * irradiance - fruitTemperature) / fruitTimeConstant;

  saturationDensity = computeSaturationDensity(airTemperature);
  der(stomatalIrradiance) = (irradiance - stomatalIrradiance) / 1200;
  transpiration = interpolateTable(transpirationTable, stomatalIrradiance)
    * (0.5 + (saturationDensity - vapourDensity) / 8);
  condensation = 0.002 * (1 - 0.6 * screenClosure)
    * max(vapourDensity - computeSaturationDensity(coverTemperature), 0);
  meanHeight * der(vapourDensity) = transpiration - condensation
    - airExchange * (vapourDensity - 0.8 * computeSaturationDensity(outdoorTemperature));
  relativeHumidity = 100 * min(vapourDensity / saturationDensity, 1);
  dewPoint = log(max(vapourDensity, 0.1) / 5.08) / 0.0607;

  der(ventOpening) = min(max((ventCommand - ventOpening) / 300, -1 / ventStrokeTime), 1 / ventStrokeTime);
  der(screenClosure) = ((if isScreenRequested then 1 else 0) - screenClosure) / 500;
algorithm
  when sample(period, period) then
    measuredTemperature := 0.1 * floor(10 * airTemperature + 0.5);
    measuredHumidity := floor(relativeHumidity + 0.5);
    setpoint := nightSetpoint
      + (daySetpoint - nightSetpoint) * min(max(0.5 - 1.5 * cos(dayFrequency * time), 0), 1);
    supplyTemperature := pipeCommand;
    heatingIntegral := min(max(heatingIntegral + 0.5 * (setpoint - measuredTemperature), 20), 65);
    pipeCommand := min(max(heatingIntegral + 6 * (setpoint - measuredTemperature), 20), 75);
    ventCommand := min(max((measuredTemperature - setpoint - 2) / 7, 0)
      + min(max(0.015 * (measuredHumidity - humidityLimit), 0), 0.15), 1);
    if time > screenSwitchTime + screenDwellTime - 1
        and isScreenRequested <> (irradiance < (if isScreenRequested then 130 else 70)) then
      isScreenRequested := not isScreenRequested;
      screenSwitchTime := time;
    end if;
  end when;
end Greenhouse;
