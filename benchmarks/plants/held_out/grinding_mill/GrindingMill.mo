model GrindingMill "A semi-autogenous mill in closed circuit with a sump and a hydrocyclone"
  input Real hardness(unit = "1", min = 0.8, max = 1.25, start = 1) "Relative grinding energy of the ore";
  input Real rockShare(unit = "1", min = 0.25, max = 0.55, start = 0.4) "Of the fresh feed";

  output Real productSize(unit = "um", start = 105, fixed = true) "80 % passing size of the overflow";
  output Real millLoad(unit = "t");
  output Real millPower(unit = "kW");
  output Real feedRate(unit = "t/h", start = 200, fixed = true);
  output Real sumpLevel(unit = "1", start = 0.5, fixed = true);

  parameter Real loadSetpoint(unit = "t") = 70;
  parameter Real overloadLimit(unit = "t") = 82 "The feed is cut back above this load";
  parameter Real resumeLimit(unit = "t") = 74;
  parameter Real minCutbackTime(unit = "s") = 480;
  parameter Real maxFeedRate(unit = "t/h") = 280;
  parameter Real loadGain = 5 "t/h per t";
  parameter Real loadIntegralTime(unit = "s") = 1100;
  parameter Real sumpVolume(unit = "m3") = 40;
  parameter Real sumpWater(unit = "m3/h") = 330;
  parameter Real loadPoints[5] = {0, 45, 65, 80, 110} "Breakpoints of powerPoints, in t";
  parameter Real powerPoints[5] = {600, 2450, 3000, 3050, 2400} "In kW";
protected
  constant Real hour = 3600;
  constant Real period = 120;
  constant Integer beltSteps = 2 "Dead time of the feed conveyor, in periods";
  Real rockMass(start = 40, fixed = true);
  Real slurrySolids(start = 30, fixed = true) "In the mill, in t";
  Real millFines(start = 10, fixed = true) "The part of slurrySolids that is below the cut size";
  Real sumpSolids(start = 18, fixed = true);
  Real sumpFines(start = 6, fixed = true);
  Real pumpFlow(start = 690, fixed = true) "In m3/h";
  Real breakageRate, grindingRate, dischargeRate, pumpedShare, solidsConcentration;
  Real coarseRecovery, coarseFlow, finesFlow, underflow, overflowCoarseShare;
  discrete Real belt[beltSteps](each start = 200, each fixed = true);
  discrete Real generatorState(start = 40503, fixed = true) "Lehmer generator modulo 65537";
  discrete Real measuredLoad(start = 70, fixed = true);
  discrete Real feedIntegral(start = 200, fixed = true);
  discrete Real pumpIntegral(start = 690, fixed = true);
  discrete Real pumpCommand(start = 690, fixed = true);
  discrete Real cutbackStart(start = 0, fixed = true);
  Boolean isCutBack(start = false, fixed = true);
equation
  millLoad = rockMass + slurrySolids;
  millPower = powerPoints[1] + sum((powerPoints[i + 1] - powerPoints[i])
    * min(max((millLoad - loadPoints[i]) / (loadPoints[i + 1] - loadPoints[i]), 0), 1) for i in 1:4);
  breakageRate = 2 * rockMass * millPower / 3000 / hardness ^ 1.5;
  grindingRate = 0.1 * millPower / hardness * (slurrySolids - millFines) / (slurrySolids - millFines + 10);
  dischargeRate = 20 * sqrt(max(slurrySolids, 1) / 30) "Per hour";
  hour * der(feedRate) = 45 * (belt[beltSteps] - feedRate);
  hour * der(rockMass) = rockShare * feedRate - breakageRate;
  hour * der(slurrySolids) = (1 - rockShare) * feedRate + breakageRate + underflow
    - dischargeRate * slurrySolids;
  hour * der(millFines) = grindingRate + 0.15 * finesFlow - dischargeRate * millFines;

  pumpedShare = pumpFlow / (sumpVolume * max(sumpLevel, 0.05)) "Per hour";
  hour * sumpVolume * der(sumpLevel) = sumpWater + 0.6 * dischargeRate * slurrySolids - pumpFlow;
  hour * der(sumpSolids) = dischargeRate * slurrySolids - pumpedShare * sumpSolids;
  hour * der(sumpFines) = dischargeRate * millFines - pumpedShare * sumpFines;
  der(pumpFlow) = min(max((pumpCommand - pumpFlow) / 70, -0.5), 0.5);

  // The cut is coarser at a low pumpFlow and at a high solidsConcentration.
  solidsConcentration = sumpSolids / (sumpVolume * max(sumpLevel, 0.05));
  coarseRecovery = 1 / (1 + 0.1 * (solidsConcentration / 0.87) ^ 4 * (690 / pumpFlow) ^ 1.5);
  coarseFlow = pumpedShare * (sumpSolids - sumpFines);
  finesFlow = pumpedShare * sumpFines;
  underflow = coarseRecovery * coarseFlow + 0.15 * finesFlow;
  overflowCoarseShare = (1 - coarseRecovery) * coarseFlow / (coarseFlow + finesFlow - underflow);
  der(productSize) = (60 + 280 * overflowCoarseShare - productSize) / 120;
algorithm
  when sample(period, period) then
    generatorState := mod(75 * generatorState, 65537);
    measuredLoad := millLoad + 1.2 * (generatorState / 65537 - 0.5);
    if not isCutBack and measuredLoad > overloadLimit then
      isCutBack := true;
      cutbackStart := time;
    elseif isCutBack and measuredLoad < resumeLimit and time > cutbackStart + minCutbackTime - 1 then
      isCutBack := false;
    end if;
    if not isCutBack then
      feedIntegral := min(max(feedIntegral
        + loadGain * (loadSetpoint - measuredLoad) * period / loadIntegralTime, 80), maxFeedRate);
    end if;
    for i in beltSteps:-1:2 loop
      belt[i] := belt[i - 1];
    end for;
    belt[1] := if isCutBack then 70
      else min(max(feedIntegral + loadGain * (loadSetpoint - measuredLoad), 70), maxFeedRate);
    pumpIntegral := min(max(pumpIntegral + 80 * (sumpLevel - 0.5), 400), 950);
    pumpCommand := min(max(pumpIntegral + 500 * (sumpLevel - 0.5), 400), 950);
  end when;
end GrindingMill;
