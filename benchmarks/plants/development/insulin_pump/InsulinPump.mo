model InsulinPump "A patient with type 1 diabetes, a glucose sensor and a closed-loop insulin pump"
  input Real carbohydrate(unit = "g/h", min = 0, max = 40, start = 0) "Unannounced food intake";
  input Real exercise(unit = "1", min = 0, max = 1, start = 0) "Intensity of physical activity";

  output Real glucose(unit = "mg/dl", start = 120, fixed = true) "Plasma glucose";
  discrete output Real sensorGlucose(unit = "mg/dl", start = 120, fixed = true) "Noisy, quantised";
  discrete output Real infusion(start = 1, fixed = true) "Insulin delivery in U/h";

  parameter Real basalRate = 1 "Infusion in U/h that holds 120 mg/dl at rest";
  parameter Real maxRate = 5 "Limit of the infusion in U/h";
  parameter Real setpoint(unit = "mg/dl") = 120;
  parameter Real kp = 0.006 "Proportional gain in U/h per mg/dl";
  parameter Real integralTime(unit = "h") = 2.2;
  parameter Real derivativeTime(unit = "h") = 0.8;
  parameter Real sensitivity(unit = "1/h") = 0.3 "Glucose clearance per U/h of insulin action";
  parameter Real exerciseGain(unit = "1") = 0.55 "Relative increase of sensitivity after exercise";
  parameter Real suspendGlucose(unit = "mg/dl") = 80 "Delivery stops at a prediction below this";
  parameter Real resumeGlucose(unit = "mg/dl") = 100 "Delivery resumes at a prediction above this";
  parameter Real minSuspension(unit = "s") = 1800;
  parameter Real maxSuspension(unit = "s") = 7200;
  parameter Integer seed(min = 1) = 48611 "Seed of the sensor noise";

  Real gutRate[2](each unit = "g/h", each start = 0, each fixed = true) "Stomach and intestine";
  Real depotRate[2](each start = 1, each fixed = true) "Subcutaneous absorption in U/h";
  Real insulinAction(start = 1, fixed = true) "As the equivalent steady infusion in U/h";
  Real sensitisation(unit = "1", start = 0, fixed = true) "Lasting effect of exercise";
  Real interstitialGlucose(unit = "mg/dl", start = 120, fixed = true);
  Boolean isSuspended(start = false, fixed = true) "Delivery is stopped for low glucose";
protected
  function advanceRandomState "Park-Miller generator, exact in double precision"
    input Real state;
    output Real nextState = mod(16807 * state, 2147483647);
  end advanceRandomState;

  function clampValue "Limit x to [lower, upper] without events"
    input Real x, lower, upper;
    output Real y = min(max(x, lower), upper);
    annotation(Inline = true);
  end clampValue;

  constant Real period = 300;
  constant Real hour = 3600;
  discrete Real randomState(start = seed, fixed = true);
  discrete Real sensorError(start = 0, fixed = true) "First-order autoregressive noise";
  discrete Real trend(start = 0, fixed = true) "Filtered slope of sensorGlucose, per hour";
  discrete Real prediction(start = 120, fixed = true) "sensorGlucose, extrapolated by 30 min";
  discrete Real integral(start = 0, fixed = true);
  discrete Real demand(start = 1, fixed = true);
  discrete Real switchTime(start = -1e4, fixed = true) "Time of the last change of isSuspended";
equation
  hour * der(gutRate[1]) = (carbohydrate - gutRate[1]) / 0.5;
  hour * der(gutRate[2]) = (gutRate[1] - gutRate[2]) / 0.5;
  hour * der(depotRate[1]) = (infusion - depotRate[1]) / 0.9;
  hour * der(depotRate[2]) = (depotRate[1] - depotRate[2]) / 0.9;
  hour * der(insulinAction) = (depotRate[2] - insulinAction) / 0.7;
  hour * der(sensitisation) = (exercise - sensitisation) / 6;
  // Hepatic production, absorption, clearance with and without insulin, and renal excretion.
  hour * der(glucose) = 120 * (0.15 + sensitivity * basalRate) + 3.5 * gutRate[2]
    - sensitivity * (1 + exerciseGain * sensitisation) * insulinAction * glucose
    - (0.15 + 0.05 * exercise) * glucose - 0.3 * max(glucose - 180, 0);
  der(interstitialGlucose) = (glucose - interstitialGlucose) / 720;
algorithm
  when sample(period, period) then
    randomState := advanceRandomState(randomState);
    sensorError := 0.7 * sensorError + 6 * (randomState / 2147483647 - 0.5);
    sensorGlucose := clampValue(floor(interstitialGlucose + sensorError + 0.5), 40, 400);
    trend := 0.7 * trend + 0.3 * (sensorGlucose - pre(sensorGlucose)) * hour / period;
    prediction := sensorGlucose + 0.5 * trend;
    if isSuspended then
      if time >= switchTime + maxSuspension
          or time >= switchTime + minSuspension and prediction > resumeGlucose then
        isSuspended := false;
        switchTime := time;
      end if;
    elseif prediction < suspendGlucose and time >= switchTime + minSuspension then
      isSuspended := true;
      switchTime := time;
    end if;
    demand := basalRate + integral + kp * (sensorGlucose - setpoint + derivativeTime * trend);
    // Conditional integration: integral is constant while the infusion is limited or suspended.
    if not isSuspended and demand > 0 and demand < maxRate then
      integral := integral + kp * (sensorGlucose - setpoint) * period / hour / integralTime;
    end if;
    infusion := if isSuspended then 0
      else 0.05 * floor(clampValue(demand, 0, maxRate) / 0.05 + 0.5);
  end when;
end InsulinPump;
