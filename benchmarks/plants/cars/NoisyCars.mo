model NoisyCars "The chasing cars, behind noisy sensors that round to a millimetre"
  type Mode = enumeration(Keeping, Chasing, Braking);

  input Real throttle(unit = "m/s2", min = 0, max = 1, start = 0) "Leader's throttle";
  input Real brake(unit = "1/s", min = 0, max = 1, start = 0) "Leader's brake";

  output Real y1(unit = "m") "Measured position of the leader";
  output Real y2(unit = "m") "Measured position of car 2";
  output Real y3(unit = "m") "Measured position of car 3";
  output Real y4(unit = "m") "Measured position of car 4";
  output Real y5(unit = "m") "Measured position of car 5";

  parameter Real chaseGap(unit = "m") = 15 "Gap at which a keeping car starts to chase";
  parameter Real keepGap(unit = "m") = 10 "Gap at which a chasing car starts to keep";
  parameter Real brakeGap(unit = "m") = 5 "Gap at which a keeping car starts to brake";
  parameter Real releaseGap(unit = "m") = 20 "Gap at which a braking car starts to chase";
  parameter Real acceleration(unit = "m/s2") = 1 "Acceleration of a chasing car";
  parameter Real noise(unit = "m") = 0.002 "Standard deviation of a sensor's error";

  Real x1(unit = "m", start = 0, fixed = true) "Position of car 1";
  Real x2(unit = "m", start = 10, fixed = true) "Position of car 2";
  Real x3(unit = "m", start = 20, fixed = true) "Position of car 3";
  Real x4(unit = "m", start = 30, fixed = true) "Position of car 4";
  Real x5(unit = "m", start = 40, fixed = true) "Position of car 5";
  Real v1(unit = "m/s", start = 0, fixed = true) "Speed of the leader";
  Real v2(unit = "m/s", start = 0, fixed = true) "Speed of car 2";
  Real v3(unit = "m/s", start = 0, fixed = true) "Speed of car 3";
  Real v4(unit = "m/s", start = 0, fixed = true) "Speed of car 4";
  Real v5(unit = "m/s", start = 0, fixed = true) "Speed of car 5";
  Mode mode[4](each start = Mode.Keeping, each fixed = true) "Modes of cars 2 to 5";
protected
  function measure "A position with a uniform error that is a hash of the time, rounded"
    input Real x, t, channel, noise;
    output Real y;
  protected
    Real hash = 43758.5453 * sin(12.9898 * floor(100 * t + 0.5) + 78.233 * channel);
  algorithm
    y := floor(1000 * (x + noise * sqrt(12) * (hash - floor(hash) - 0.5)) + 0.5) / 1000;
  end measure;

  Real gap[4] = {x2 - x1, x3 - x2, x4 - x3, x5 - x4};
  Real v[4] = {v2, v3, v4, v5};
equation
  y1 = measure(x1, time, 1, noise);
  y2 = measure(x2, time, 2, noise);
  y3 = measure(x3, time, 3, noise);
  y4 = measure(x4, time, 4, noise);
  y5 = measure(x5, time, 5, noise);

  der(x1) = v1;
  der(v1) = -throttle - brake * v1;

  {der(x2), der(x3), der(x4), der(x5)} =
    {if mode[i] == Mode.Keeping then v[i] else -v[i] for i in 1:4};
  {der(v2), der(v3), der(v4), der(v5)} =
    {if mode[i] == Mode.Keeping then 0 elseif mode[i] == Mode.Chasing then acceleration else -v[i]
     for i in 1:4};

  // One relation per car, so that the thresholds of its other modes raise no events.
  for i in 1:4 loop
    when (if pre(mode[i]) == Mode.Keeping then max(gap[i] - chaseGap, brakeGap - gap[i])
          elseif pre(mode[i]) == Mode.Chasing then keepGap - gap[i]
          else gap[i] - releaseGap) >= 0 then
      mode[i] =
        if pre(mode[i]) == Mode.Chasing then Mode.Keeping
        elseif pre(mode[i]) == Mode.Keeping and gap[i] < (brakeGap + chaseGap) / 2 then Mode.Braking
        else Mode.Chasing;
    end when;
  end for;
end NoisyCars;
