model WebUnwinder "An eccentric roll that feeds a nonwoven web to a converting line over a dancer"
  input Real speedSetpoint(unit = "m/s", min = 1, max = 5, start = 2) "Requested line speed";
  input Real tensionSetpoint(unit = "N", min = 60, max = 100, start = 80) "Sets the dancer's load";

  output Real tension(unit = "N") "Web tension at the dancer";
  discrete output Real measuredPosition(unit = "m", start = 0, fixed = true) "Dancer, quantised";
  output Real lineSpeed(unit = "m/s", start = 2, fixed = true);

  parameter Real webStiffness(unit = "N") = 1200 "Tension per unit strain";
  parameter Real webDamping(unit = "N.s/m") = 0.5;
  parameter Real spanLength(unit = "m") = 5;
  parameter Real thickness(unit = "m") = 0.0015;
  parameter Real eccentricity(unit = "m") = 0.008 "Radial runout of the roll";
  parameter Real dancerMass(unit = "kg") = 20;
  parameter Real dancerFriction(unit = "N") = 1 "Coulomb friction of the dancer's cylinder";
  parameter Real maxAcceleration(unit = "m/s2") = 0.4 "Ramp limit of the line";
  parameter Real maxTrim(unit = "m/s") = 0.3 "Limit of the speed correction";
  parameter Real kp(unit = "1/s") = 1.2;
  parameter Real ki(unit = "1/s2") = 0.3;

  Real radius(unit = "m", start = 0.45, fixed = true);
  Real rollAngle(unit = "rad", start = 0, fixed = true);
  Real rollSpeed(unit = "rad/s", start = 2 / 0.45 / (1 + 80 / webStiffness), fixed = true);
  Real strain(unit = "1", start = 80 / webStiffness, fixed = true, nominal = 0.1);
  Real position(unit = "m", start = 0, fixed = true) "Dancer, positive when it stores web";
  Real dancerSpeed(unit = "m/s", start = 0, fixed = true);
  Real dancerLoad(unit = "N", start = 160, fixed = true) "Force of the pneumatic cylinder";
protected
  function clampValue "Limit x to [lower, upper] without events"
    input Real x, lower, upper;
    output Real y = min(max(x, lower), upper);
    annotation(Inline = true);
  end clampValue;

  constant Real period = 0.25;
  Real feedSpeed = rollSpeed * (radius + eccentricity * sin(rollAngle));
  Real stretchRate = lineSpeed + 2 * dancerSpeed - (1 + strain) * feedSpeed;
  discrete Real integral(start = 0, fixed = true);
  discrete Real trim(start = 0, fixed = true);
equation
  der(lineSpeed) = clampValue((speedSetpoint - lineSpeed) / 0.5, -maxAcceleration, maxAcceleration);
  der(dancerLoad) = (2 * tensionSetpoint - dancerLoad) / 0.3;
  der(rollAngle) = rollSpeed;
  der(radius) = -thickness * rollSpeed / 6.28319;
  // The drive's speed loop follows the line speed, corrected for the nominal strain, plus trim.
  der(rollSpeed) =
    ((lineSpeed / (1 + dancerLoad / 2 / webStiffness) + trim) / radius - rollSpeed) / 0.2;
  (spanLength + 2 * position) * der(strain) = (1 + strain) * stretchRate;
  tension = max(webStiffness * strain + webDamping * stretchRate, 0);
  der(position) = dancerSpeed;
  dancerMass * der(dancerSpeed) = dancerLoad - 2 * tension
    - dancerFriction * tanh(dancerSpeed / 0.03);
algorithm
  when sample(period, period) then
    measuredPosition := 0.001 * floor(position / 0.001 + 0.5);
    trim := clampValue(integral - kp * measuredPosition, -maxTrim, maxTrim);
    // Conditional integration: integral is constant while trim is limited.
    if abs(trim) < maxTrim then
      integral := integral - period * ki * measuredPosition;
    end if;
  end when;
end WebUnwinder;
