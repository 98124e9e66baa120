model NonlinearCars "The chasing cars, with drag and accelerations that no polynomial fits"
  type Mode = enumeration(Keeping, Chasing, Braking);

  input Real throttle(unit = "m/s2", min = 0, max = 1, start = 0) "Leader's throttle";
  input Real brake(unit = "1/s", min = 0, max = 1, start = 0) "Leader's brake";

  output Real y1(unit = "m", start = 0, fixed = true) "Position of the leader";
  output Real y2(unit = "m", start = 10, fixed = true) "Position of car 2";
  output Real y3(unit = "m", start = 20, fixed = true) "Position of car 3";
  output Real y4(unit = "m", start = 30, fixed = true) "Position of car 4";
  output Real y5(unit = "m", start = 40, fixed = true) "Position of car 5";

  parameter Real chaseGap(unit = "m") = 15 "Gap at which a keeping car starts to chase";
  parameter Real keepGap(unit = "m") = 10 "Gap at which a chasing car starts to keep";
  parameter Real brakeGap(unit = "m") = 5 "Gap at which a keeping car starts to brake";
  parameter Real releaseGap(unit = "m") = 20 "Gap at which a braking car starts to chase";
  parameter Real acceleration(unit = "m/s2") = 1 "Acceleration of a chasing car";

  Real v1(unit = "m/s", start = 0, fixed = true) "Speed of the leader";
  Real v2(unit = "m/s", start = 0, fixed = true) "Speed of car 2";
  Real v3(unit = "m/s", start = 0, fixed = true) "Speed of car 3";
  Real v4(unit = "m/s", start = 0, fixed = true) "Speed of car 4";
  Real v5(unit = "m/s", start = 0, fixed = true) "Speed of car 5";
  Mode mode[4](each start = Mode.Keeping, each fixed = true) "Modes of cars 2 to 5";
protected
  function drag "Deceleration by rolling resistance and air"
    input Real v;
    output Real a = 0.03 * tanh(v / 2) + 0.0006 * v * (1 + v ^ 2) ^ 0.25;
  end drag;

  Real gap[4] = {y2 - y1, y3 - y2, y4 - y3, y5 - y4};
  Real v[4] = {v2, v3, v4, v5};
equation
  der(y1) = v1;
  der(v1) = -sin(1.4 * throttle) / (1 + 0.002 * v1 ^ 2) - 4 * brake * tanh(v1 / 4) - drag(v1);

  {der(y2), der(y3), der(y4), der(y5)} =
    {if mode[i] == Mode.Keeping then v[i] else -v[i] for i in 1:4};
  {der(v2), der(v3), der(v4), der(v5)} =
    {if mode[i] == Mode.Keeping then -drag(v[i])
     elseif mode[i] == Mode.Chasing then acceleration * (0.6 + 0.5 * exp(-(v[i] / 12) ^ 2)) - drag(v[i])
     else -v[i] for i in 1:4};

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
end NonlinearCars;
