model HydraulicLift "A position-controlled stage lift, supplied by an accumulator and a fixed pump"
  input Real heightCommand(unit = "m", min = 0.05, max = 0.55, start = 0.3);
  input Real payload(unit = "kg", min = 0, max = 1200, start = 600);

  output Real height(unit = "m", start = 0.3, fixed = true);
  output Real reference(unit = "m", start = 0.3, fixed = true) "Rate-limited heightCommand";
  output Real cylinderPressure(unit = "bar", start = 78.5, fixed = true);
  output Real supplyPressure(unit = "bar");

  parameter Real platformMass(unit = "kg") = 1400;
  parameter Real pistonArea(unit = "m2") = 2.5e-3;
  parameter Real stroke(unit = "m") = 0.6;
  parameter Real bulkModulus(unit = "bar") = 2000 "Of the oil and the hoses";
  parameter Real deadVolume(unit = "m3") = 6e-3;
  parameter Real coulombFriction(unit = "N") = 350;
  parameter Real viscousFriction(unit = "N.s/m") = 9000;
  parameter Real valveGain = 0.07 "Flow in l/s at full opening and a pressure drop of 1 bar";
  parameter Real overlap(unit = "1") = 0.06 "Dead zone of the spool";
  parameter Real pumpFlow(unit = "l/s") = 0.105;
  parameter Real accumulatorVolume(unit = "l") = 6;
  parameter Real prechargePressure(unit = "bar") = 85;
  parameter Real cutInPressure(unit = "bar") = 135;
  parameter Real cutOutPressure(unit = "bar") = 160;
  parameter Real minIdleTime(unit = "s") = 4 "Between a stop and the next start of the pump";
  parameter Real maxSpeed(unit = "m/s") = 0.11;
  parameter Real positionGain(unit = "1/m") = 5;
  parameter Real encoderResolution(unit = "m") = 5e-4;

  Real speed(unit = "m/s", start = 0, fixed = true, nominal = 0.1);
  Real oilVolume(unit = "l", start = 2.1, fixed = true) "In the accumulator";
  Real spool(unit = "1", start = 0, fixed = true);
  Boolean isPumpOn(start = false, fixed = true);
protected
  function computeOrificeFlow "Square-root law, linear below a pressureDrop of about 1 bar"
    input Real pressureDrop;
    output Real flowRate = pressureDrop / sqrt(sqrt(pressureDrop * pressureDrop + 1));
  end computeOrificeFlow;

  constant Real period = 0.3;
  constant Real gravity = 9.81;
  Real pumpSpeed(start = 0, fixed = true) "Relative to the rated speed";
  Real platformLoad(start = 600, fixed = true) "payload, lagged by its transfer to the platform";
  Real referenceSpeed, inflow, outflow, frictionForce, endStopForce;
  discrete Real spoolCommand(start = 0, fixed = true);
  discrete Real idleTime(start = 10, fixed = true);
equation
  referenceSpeed = maxSpeed * tanh((heightCommand - reference) / 0.04);
  der(reference) = referenceSpeed;
  der(spool) = (spoolCommand - spool) / 0.25;

  supplyPressure = prechargePressure * (accumulatorVolume / (accumulatorVolume - oilVolume)) ^ 1.3;
  inflow = valveGain * max(spool - overlap, 0) * computeOrificeFlow(supplyPressure - cylinderPressure);
  outflow = valveGain * max(-spool - overlap, 0) * computeOrificeFlow(cylinderPressure);
  der(pumpSpeed) = ((if isPumpOn then 1 else 0) - pumpSpeed) / 0.8;
  der(oilVolume) = pumpFlow * pumpSpeed - inflow - 2e-5 * supplyPressure;
  der(cylinderPressure) = bulkModulus / (deadVolume + pistonArea * height)
    * (1e-3 * (inflow - outflow) - pistonArea * speed);

  der(platformLoad) = (payload - platformLoad) / 1.5;
  frictionForce = coulombFriction * tanh(speed / 0.03) + viscousFriction * speed;
  endStopForce = 1e6 * (max(-height, 0) - max(height - stroke, 0));
  (platformMass + platformLoad) * (der(speed) + gravity)
    = 1e5 * cylinderPressure * pistonArea - frictionForce + endStopForce;
  der(height) = speed;

  when sample(period, period) then
    spoolCommand = min(max(4.2 * referenceSpeed + positionGain
      * (reference - encoderResolution * floor(height / encoderResolution + 0.5)), -1), 1);
    idleTime = if pre(isPumpOn) then 0 else pre(idleTime) + period;
    isPumpOn = if pre(isPumpOn) then supplyPressure < cutOutPressure
      else supplyPressure < cutInPressure and idleTime > minIdleTime - period / 2;
  end when;
end HydraulicLift;
