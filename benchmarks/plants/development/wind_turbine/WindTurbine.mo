model WindTurbine "A 5 MW pitch-regulated wind turbine on a flexible tower"
  input Real meanWind(unit = "m/s", min = 10, max = 20, start = 15) "Slow part of the wind speed";
  input Real turbulence(unit = "m/s", min = -2, max = 2, start = 0) "Fast part of the wind speed";

  output Real deflection(unit = "m", start = 0.24, fixed = true) "Tower top, positive downwind";
  discrete output Real measuredSpeed(unit = "rad/s", start = 1.267, fixed = true) "Noisy sensor";
  output Real pitch(unit = "deg", start = 10, fixed = true) "Collective blade pitch";
  output Real power(unit = "MW") "Electrical power";

  parameter Real radius(unit = "m") = 63;
  parameter Real inertia(unit = "kg.m2") = 4.4e7 "Rotor and generator, at the rotor shaft";
  parameter Real ratedSpeed(unit = "rad/s") = 1.267;
  parameter Real ratedTorque(unit = "N.m") = 4.18e6;
  parameter Real towerMass(unit = "kg") = 4.4e5 "Modal mass of the first fore-aft mode";
  parameter Real towerStiffness(unit = "N/m") = 1.8e6;
  parameter Real towerDamping(unit = "N.s/m") = 1.8e4;
  parameter Real maxPitchRate(unit = "deg/s") = 6;
  parameter Real kp = 100 "Proportional gain at zero pitch, in deg per rad/s";
  parameter Real ki = 40 "Integral gain at zero pitch, in deg per rad";
  parameter Integer seed(min = 1) = 90173 "Seed of the speed sensor's noise";

  Real rotorSpeed(unit = "rad/s", start = 1.267, fixed = true);
  Real towerSpeed(unit = "m/s", start = 0, fixed = true);
  Real rotorWind(unit = "m/s", start = 15, fixed = true) "Wind speed, averaged over the rotor";
  Real pitchRate(unit = "deg/s", start = 0, fixed = true);
  Real generatorTorque(unit = "N.m", start = 4.18e6, fixed = true, nominal = 1e6);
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

  constant Real period = 0.25;
  Real relativeWind = rotorWind - towerSpeed;
  Real tipSpeedRatio = rotorSpeed * radius / relativeWind;
  Real referenceForce = 0.5 * 1.225 * 3.14159 * radius ^ 2 * relativeWind ^ 2;
  // Each coefficient is its table at zero pitch, minus a pitch term that grows with tipSpeedRatio.
  Real torqueCoefficient = interpolateTable(
    tipSpeedRatio, {0, 3, 5, 7, 10, 14}, {0.01, 0.06, 0.078, 0.067, 0.044, 0.015})
    - tipSpeedRatio * pitch * (3e-4 + 3.5e-5 * pitch);
  Real thrustCoefficient = interpolateTable(
    tipSpeedRatio, {0, 3, 5, 7, 10, 14}, {0.05, 0.36, 0.57, 0.75, 0.92, 1.05})
    - 0.0062 * tipSpeedRatio * pitch;
  discrete Real randomState(start = seed, fixed = true);
  discrete Real speedError(start = 0, fixed = true) "Filtered measuredSpeed minus ratedSpeed";
  discrete Real gainFactor(start = 1, fixed = true) "Gain schedule over pitch";
  discrete Real integral(start = 10, fixed = true);
  discrete Real pitchCommand(start = 10, fixed = true);
  discrete Real torqueCommand(start = 4.18e6, fixed = true);
equation
  der(rotorWind) = (meanWind + turbulence - rotorWind) / 0.8;
  inertia * der(rotorSpeed) = referenceForce * radius * torqueCoefficient - generatorTorque;
  der(deflection) = towerSpeed;
  towerMass * der(towerSpeed) = referenceForce * thrustCoefficient - towerStiffness * deflection
    - towerDamping * towerSpeed;
  der(pitch) = pitchRate;
  der(pitchRate) =
    (clampValue(3 * (pitchCommand - pitch), -maxPitchRate, maxPitchRate) - pitchRate) / 0.17;
  der(generatorTorque) = (torqueCommand - generatorTorque) / 0.3;
  power = 0.944e-6 * generatorTorque * rotorSpeed;
algorithm
  when sample(period, period) then
    randomState := advanceRandomState(randomState);
    measuredSpeed := rotorSpeed + 0.006 * (randomState / 2147483647 - 0.5);
    speedError := 0.6 * speedError + 0.4 * (measuredSpeed - ratedSpeed);
    gainFactor := 1 / (1 + max(pitch, 0) / 6.3);
    // Clamping anti-windup: integral stays within the pitch range.
    integral := clampValue(integral + period * gainFactor * ki * speedError, 0, 35);
    pitchCommand := clampValue(integral + gainFactor * kp * speedError, 0, 35);
    torqueCommand := ratedTorque * (if pitchCommand > 1 then 1 else interpolateTable(
      1 + speedError / ratedSpeed, {0.5, 0.7, 0.9, 0.99}, {0, 0.36, 0.6, 1}));
  end when;
end WindTurbine;
