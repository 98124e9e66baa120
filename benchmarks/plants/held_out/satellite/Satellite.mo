model Satellite "One axis of a satellite with a reaction wheel, a flexible array and propellant slosh"
  input Real targetAngle(unit = "deg", min = -1, max = 1, start = 0) "Commanded attitude";
  input Real disturbance(unit = "N.m", min = -0.02, max = 0.02, start = 0) "External torque";

  output Real angle(unit = "deg", start = 0, fixed = true);
  output Real angularRate(unit = "deg/s", start = 0, fixed = true, nominal = 0.1);
  output Real wheelMomentum(unit = "N.m.s", start = 0.5, fixed = true);
  output Real tipDeflection(unit = "mm") "Of the solar array";

  parameter Real hubInertia(unit = "kg.m2") = 420;
  parameter Real arrayInertia(unit = "kg.m2") = 130;
  parameter Real arrayLength(unit = "m") = 6;
  parameter Real arrayFrequency(unit = "rad/s") = 0.45 "With the hub fixed";
  parameter Real arrayDamping(unit = "1") = 0.008;
  parameter Real sloshInertia(unit = "kg.m2") = 45;
  parameter Real sloshFrequency(unit = "rad/s") = 0.13;
  parameter Real sloshDamping(unit = "1") = 0.02;
  parameter Real maxTorque(unit = "N.m") = 0.12 "Of the wheel";
  parameter Real bearingFriction(unit = "N.m") = 0.004;
  parameter Real thrusterTorque(unit = "N.m") = 0.06;
  parameter Real unloadStart(unit = "N.m.s") = 2.6 "Unloading starts above this momentum";
  parameter Real unloadStop(unit = "N.m.s") = 1.2;
  parameter Real unloadLockout(unit = "s") = 40 "Shortest time between two thruster firings";
  parameter Real kp = 0.045 "N.m per deg";
  parameter Real kd = 0.95 "N.m per deg/s";
  parameter Real ki = 4e-4 "N.m per deg.s";
  parameter Real maxSlewRate(unit = "deg/s") = 0.06;

  Real wheelTorque(unit = "N.m", start = 0, fixed = true, nominal = 0.1) "Motor torque on the hub";
  Integer thrusterSign(start = 0, fixed = true) "0 while the thrusters are off";
protected
  constant Real radiansPerDegree = 0.017453292519943295;
  constant Real period = 2.5;
  Real arrayAngle(start = 0, fixed = true, nominal = 0.1) "Relative to the hub, in degrees";
  Real arrayRate(start = 0, fixed = true, nominal = 0.1);
  Real sloshAngle(start = 0, fixed = true) "Relative to the hub, in degrees";
  Real sloshRate(start = 0, fixed = true, nominal = 0.1);
  Real arrayAcceleration, sloshAcceleration, hubAcceleration, netWheelTorque;
  discrete Real noiseState(start = 20011, fixed = true) "Lehmer generator modulo 65537";
  discrete Real angleError(start = 0, fixed = true);
  discrete Real rateError(start = 0, fixed = true);
  discrete Real integralTorque(start = 0, fixed = true);
  discrete Real torqueCommand(start = 0, fixed = true);
  discrete Real lockoutEnd(start = 0, fixed = true);
equation
  netWheelTorque = wheelTorque + bearingFriction * tanh(wheelMomentum / 0.1);
  der(wheelTorque) = (torqueCommand - wheelTorque) / 1.8;
  der(wheelMomentum) = -netWheelTorque;

  arrayAcceleration = -arrayFrequency * (arrayFrequency * arrayAngle + 2 * arrayDamping * arrayRate);
  sloshAcceleration = -sloshFrequency * (sloshFrequency * sloshAngle + 2 * sloshDamping * sloshRate);
  hubInertia * hubAcceleration
    = (netWheelTorque + thrusterSign * thrusterTorque + disturbance) / radiansPerDegree
    - arrayInertia * arrayAcceleration - sloshInertia * sloshAcceleration;
  der(angle) = angularRate;
  der(angularRate) = hubAcceleration;
  der(arrayAngle) = arrayRate;
  der(arrayRate) = arrayAcceleration - hubAcceleration;
  der(sloshAngle) = sloshRate;
  der(sloshRate) = sloshAcceleration - hubAcceleration;
  tipDeflection = 1000 * arrayLength * radiansPerDegree * arrayAngle;
algorithm
  when sample(period, period) then
    // The star tracker is noisy, and the gyroscope has a resolution of 0.0005 deg/s.
    noiseState := mod(75 * noiseState, 65537);
    angleError := targetAngle - angle - 0.01 * (noiseState / 65537 - 0.5);
    rateError := min(max(kp / kd * angleError, -maxSlewRate), maxSlewRate)
      - 0.0005 * floor(angularRate / 0.0005 + 0.5);
    if abs(torqueCommand) < maxTorque and abs(angleError) < 0.8 then
      integralTorque := integralTorque + ki * period * angleError;
    end if;
    if thrusterSign == 0 then
      if abs(wheelMomentum) > unloadStart and time > lockoutEnd then
        thrusterSign := if wheelMomentum > 0 then -1 else 1;
      end if;
    elseif -thrusterSign * wheelMomentum < unloadStop then
      thrusterSign := 0;
      lockoutEnd := time + unloadLockout + period / 2;
    end if;
    torqueCommand := min(max(
      kd * rateError + integralTorque - 0.8 * thrusterSign * thrusterTorque, -maxTorque), maxTorque);
  end when;
end Satellite;
