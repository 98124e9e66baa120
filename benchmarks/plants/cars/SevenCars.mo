// The chasing cars with two more followers, other thresholds and another acceleration.
model SevenCars
  input Real throttle(min = 0, max = 1, start = 0);
  input Real brake(min = 0, max = 1, start = 0);
  output Real y[7](start = {12 * i for i in 0:6}, each fixed = true);
protected
  Real v[7](each start = 0, each fixed = true);
  Boolean chasing[6](each start = false, each fixed = true);
equation
  der(y[1]) = v[1];
  der(v[1]) = -1.5 * throttle - brake * v[1];
  for i in 1:6 loop
    der(y[i + 1]) = if chasing[i] then -v[i + 1] else v[i + 1];
    der(v[i + 1]) = if chasing[i] then 1.3 else 0;
    when (if pre(chasing[i]) then 11 - y[i + 1] + y[i] else y[i + 1] - y[i] - 19) >= 0 then
      chasing[i] = not pre(chasing[i]);
    end when;
  end for;
end SevenCars;
