// 32 states, of which outputs show four; a sampled controller with a delay, saturation and wind-up.
model Canal "An irrigation canal whose head gate holds the level at its far end, in 16 reaches"
  input Real midOfftake(unit = "m3/s", min = 0, max = 2, start = 1) "Water ordered halfway along";
  input Real endOfftake(unit = "m3/s", min = 0, max = 2, start = 1) "Water ordered at the far end";

  output Real headLevel(unit = "m") = level[1] "Level behind the gate, above the set point";
  output Real midLevel(unit = "m") = level[8] "Level halfway along";
  output Real endLevel(unit = "m") = level[16] "Level at the far end";
  output Real gateFlow(unit = "m3/s") = inflow[1] "Flow through the head gate";

  parameter Real length(unit = "m") = 3200 "Length of the canal";
  parameter Real width(unit = "m") = 4 "Width of the canal";
  parameter Real depth(unit = "m") = 1.5 "Depth at the set point";
  parameter Real slope = 3.5e-5 "Slope of the bed";
  parameter Real manning = 0.015 "Manning's roughness";
  parameter Real maxFlow(unit = "m3/s") = 3.5 "Capacity of the gate";
  parameter Real kp(unit = "m2/s") = 5 "Proportional gain";
  parameter Real ki(unit = "m2/s2") = 0.001 "Integral gain";

  Real level[n](each unit = "m", each start = 0, each fixed = true) "Level of each reach";
  Real inflow[n](each unit = "m3/s", each start = 2, each fixed = true) "Flow into each reach";
  discrete Real integral(unit = "m3/s", start = 2, fixed = true) "Integral part, free to wind up";
protected
  constant Integer n = 16;
  constant Real period = 120;
  parameter Real reach = length / n;
  parameter Real radius = width * depth / (width + 2 * depth);
  parameter Real roughness = manning ^ 2 / radius ^ (4 / 3);
  Real area[n] = {width * (depth + level[i]) for i in 1:n};
  // The outlets lie on the bed, so they pass less as the level falls.
  Real midFlow = midOfftake * sqrt(max(1 + midLevel / depth, 0));
  Real endFlow = endOfftake * sqrt(max(1 + endLevel / depth, 0));
  discrete Real reported[2](each start = 0, each fixed = true) "Readings on their way by radio";
  discrete Real command(start = 2, fixed = true);
equation
  der(inflow[1]) = (command - inflow[1]) / 100;
  for i in 2:n loop
    der(inflow[i]) = 9.81 * area[i] * (slope + (level[i - 1] - level[i]) / reach
      - roughness * inflow[i] * abs(inflow[i]) / (area[i] * area[i]));
    der(level[i - 1]) =
      (inflow[i - 1] - inflow[i] - (if i - 1 == 8 then midFlow else 0)) / (width * reach);
  end for;
  der(level[n]) = (inflow[n] - endFlow) / (width * reach);

  when sample(period, period) then
    reported = {endLevel, pre(reported[1])};
    integral = pre(integral) - period * ki * pre(reported[2]);
    command = min(max(integral - kp * pre(reported[2]), 0), maxFlow);
  end when;
end Canal;
