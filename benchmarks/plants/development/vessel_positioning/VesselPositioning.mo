model VesselPositioning "Sway axis of a dynamically positioned vessel with a diesel-electric plant"
  type Standby = enumeration(Stopped, Starting, Online);

  input Real wind(unit = "m/s", min = 0, max = 16, start = 9) "Beam wind";
  input Real current(unit = "m/s", min = -0.6, max = 0.6, start = 0) "Beam current, not measured";
  input Real deckLoad(unit = "kW", min = 200, max = 900, start = 200) "Crane and cargo pumps";

  output Real position(unit = "m", start = 0, fixed = true) "Offset from the setpoint, downwind";
  output Real thrust(unit = "kN") "Force of the thrusters, positive downwind";
  output Real busLoad(unit = "1") "Electrical load as a fraction of the online capacity";

  parameter Real mass(unit = "t") = 7000 "Includes the added mass";
  parameter Real maxThrust(unit = "kN") = 260;
  parameter Real maxThrusterPower(unit = "kW") = 1700;
  parameter Real generatorPower(unit = "kW") = 1500 "Rating of each of the two generators";
  parameter Real startLoad(unit = "1") = 0.85 "busLoad above which the standby generator starts";
  parameter Real stopLoad(unit = "1") = 0.3 "busLoad below which the standby generator stops";
  parameter Real startDelay(unit = "s") = 10 "Time above startLoad before a start";
  parameter Real stopDelay(unit = "s") = 120 "Time below stopLoad before a stop";
  parameter Real synchronisationTime(unit = "s") = 40 "Time from a start to breaker closure";
  parameter Real kp(unit = "kN/m") = 18;
  parameter Real ki(unit = "kN/(m.s)") = 0.15;
  parameter Real kd(unit = "kN.s/m") = 450;
  parameter Integer seed(min = 1) = 61291 "Seed of the position sensor's noise";

  Real speed(unit = "m/s", start = 0, fixed = true);
  Real windSpeed(unit = "m/s", start = 9, fixed = true) "Wind at the vessel";
  Real currentSpeed(unit = "m/s", start = 0, fixed = true) "Current at the hull";
  Real propellerSpeed(unit = "1", start = -0.4, fixed = true) "Fraction of the rated speed";
  Real deckPower(unit = "kW", start = 200, fixed = true) "deckLoad after the soft starters";
  Standby standby(start = Standby.Online, fixed = true) "State of the second generator";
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

  constant Real period = 2;
  constant Real windCoefficient = 0.5 "Wind force in kN per squared m/s";
  Real totalPower = deckPower + maxThrusterPower * noEvent(abs(propellerSpeed)) ^ 3;
  Real relativeCurrent = currentSpeed - speed;
  discrete Real capacity(start = 2 * generatorPower, fixed = true);
  discrete Real timer(start = 0, fixed = true) "Duration of the next transition's condition";
  discrete Real randomState(start = seed, fixed = true);
  discrete Real innovation(start = 0, fixed = true);
  discrete Real estimatedPosition(start = 0, fixed = true);
  discrete Real estimatedSpeed(start = 0, fixed = true);
  discrete Real integral(start = 0, fixed = true);
  discrete Real demand(start = 0, fixed = true);
  discrete Real thrustLimit(start = 0, fixed = true);
  discrete Real speedCommand(start = -0.4, fixed = true);
  discrete Real measuredLoad(start = 0, fixed = true);
equation
  der(windSpeed) = (wind - windSpeed) / 10;
  der(currentSpeed) = (current - currentSpeed) / 40;
  der(deckPower) = (deckLoad - deckPower) / 4;
  der(propellerSpeed) = clampValue((speedCommand - propellerSpeed) / 2, -0.06, 0.06);
  thrust = maxThrust * propellerSpeed * noEvent(abs(propellerSpeed));
  der(position) = speed;
  mass * der(speed) = thrust + windCoefficient * windSpeed ^ 2
    + relativeCurrent * (30 + 170 * noEvent(abs(relativeCurrent)));
  busLoad = totalPower / capacity;
algorithm
  when sample(period, period) then
    // Power management: load-dependent start and stop of the standby generator.
    measuredLoad := totalPower / pre(capacity);
    timer := if standby == Standby.Stopped and measuredLoad <= startLoad
      or standby == Standby.Online and measuredLoad >= stopLoad then 0 else timer + period;
    if standby == Standby.Stopped and timer >= startDelay then
      standby := Standby.Starting;
      timer := 0;
    elseif standby == Standby.Starting and timer >= synchronisationTime then
      standby := Standby.Online;
      timer := 0;
    elseif standby == Standby.Online and timer >= stopDelay then
      standby := Standby.Stopped;
      timer := 0;
    end if;
    capacity := generatorPower * (if standby == Standby.Online then 2 else 1);
    thrustLimit := maxThrust
      * clampValue((0.95 * capacity - deckPower) / maxThrusterPower, 0, 1) ^ (2 / 3);

    // Alpha-beta filter on the noisy position, then PID with wind feedforward and back-calculation.
    randomState := advanceRandomState(randomState);
    estimatedPosition := estimatedPosition + period * estimatedSpeed;
    innovation := position + 0.3 * (randomState / 2147483647 - 0.5) - estimatedPosition;
    estimatedPosition := estimatedPosition + 0.5 * innovation;
    estimatedSpeed := estimatedSpeed + 0.15 * innovation / period;
    demand := integral - kp * estimatedPosition - kd * estimatedSpeed
      - 0.7 * windCoefficient * windSpeed ^ 2;
    integral := integral + period
      * ((clampValue(demand, -thrustLimit, thrustLimit) - demand) / 100 - ki * estimatedPosition);
    speedCommand := sign(demand) * sqrt(min(abs(demand), thrustLimit) / maxThrust);
  end when;
end VesselPositioning;
