// The chasing cars under other names, in another order, in millimetres, minutes and per cent.
model Disguised
  input Real drag(min = 0, max = 100, start = 0);
  input Real push(min = 0, max = 100, start = 0);
  output Real mike = place[4];
  output Real zulu = place[2];
  output Real alfa = place[5];
  output Real kilo = place[1];
  output Real echo = place[3];
protected
  constant Real metre = 1000;
  constant Real second = 1 / 60;
  Real place[5](start = {0, 10, 20, 30, 40} * metre, each fixed = true, each nominal = metre);
  Real pace[5](each start = 0, each fixed = true, each nominal = metre / second);
  Boolean chasing[4](each start = false, each fixed = true);
equation
  der(place[1]) = pace[1];
  der(pace[1]) = -push / 100 * metre / second ^ 2 - drag / 100 / second * pace[1];
  for i in 1:4 loop
    der(place[i + 1]) = if chasing[i] then -pace[i + 1] else pace[i + 1];
    der(pace[i + 1]) = if chasing[i] then metre / second ^ 2 else 0;
    when (if pre(chasing[i]) then 10 * metre - place[i + 1] + place[i]
          else place[i + 1] - place[i] - 15 * metre) >= 0 then
      chasing[i] = not pre(chasing[i]);
    end when;
  end for;
end Disguised;
