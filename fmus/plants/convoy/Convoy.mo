model Convoy "A driven truck and three followers with adaptive cruise control and emergency braking"
  type Mode = enumeration(Cruising, Following, Braking);

  input Real wantedSpeed(unit = "m/s", min = 10, max = 25, start = 20) "The driver's wanted speed";

  output Real speed1(unit = "m/s", start = 20, fixed = true) "Speed of the leader";
  output Real speed2(unit = "m/s", start = 20, fixed = true) "Speed of truck 2";
  output Real speed3(unit = "m/s", start = 20, fixed = true) "Speed of truck 3";
  output Real speed4(unit = "m/s", start = 20, fixed = true) "Speed of truck 4";
  output Real gap2(unit = "m", start = 30, fixed = true) "Free road before truck 2";
  output Real gap3(unit = "m", start = 30, fixed = true) "Free road before truck 3";
  output Real gap4(unit = "m", start = 30, fixed = true) "Free road before truck 4";

  parameter Real headway(unit = "s", min = 1, max = 1.5) = 1.2 "Time gap that a follower keeps";
  parameter Real restGap(unit = "m") = 6 "Gap that a follower keeps at rest";
  parameter Real cruiseSpeed(unit = "m/s") = 27 "A follower's speed on a free road";
  parameter Real lag(unit = "s") = 0.5 "Time constant of a follower's engine and brakes";
  parameter Real alarm(unit = "m/s2") = 0.25 "Needed deceleration that starts emergency braking";
  parameter Real emergency(unit = "m/s2") = 3 "Deceleration in emergency braking";

  Real acceleration[3](each unit = "m/s2", each start = 0, each fixed = true) "Of trucks 2 to 4";
  Mode mode[3](each start = Mode.Following, each fixed = true) "Modes of trucks 2 to 4";
protected
  Real speed[3] = {speed2, speed3, speed4};
  Real gap[3] = {gap2, gap3, gap4};
  Real closing[3] = speed - {speed1, speed2, speed3};
  Real slack[3] = {gap[i] - restGap - headway * speed[i] for i in 1:3};
  Real demand[3];
equation
  der(speed1) = min(max((wantedSpeed - speed1) / 3, -3), 1.5);
  {der(speed2), der(speed3), der(speed4)} = acceleration;
  {der(gap2), der(gap3), der(gap4)} = -closing;
  der(acceleration) = (demand - acceleration) / lag;

  for i in 1:3 loop
    demand[i] =
      if mode[i] == Mode.Cruising then 0.2 * (cruiseSpeed - speed[i])
      elseif mode[i] == Mode.Following then 0.15 * slack[i] - 0.3 * closing[i]
      else -emergency;

    when pre(mode[i]) <> Mode.Braking and closing[i] * abs(closing[i]) > 2 * alarm * gap[i] then
      mode[i] = Mode.Braking;
    elsewhen pre(mode[i]) == Mode.Following and slack[i] > 4 then
      mode[i] = Mode.Cruising;
    elsewhen pre(mode[i]) == Mode.Cruising and slack[i] < 2
        or pre(mode[i]) == Mode.Braking and closing[i] < 0 then
      mode[i] = Mode.Following;
    end when;
  end for;
end Convoy;
