model Press "A ram with an end stop, a sampled pressure loop and a cooler with a lockout timer"
  input Real force;
  input Real setPoint;
  output Real position(start = 0, fixed = true);
  output Real pressure(start = 0, fixed = true);
  output Real heat(start = 0, fixed = true);
  Real speed(start = 0, fixed = true);
  Boolean isCooling(start = false, fixed = true);
  discrete Real switchTime(start = 0, fixed = true);
protected
  Real damping = 0.3 * tanh(2 * speed);
  discrete Real command(start = 0, fixed = true);
equation
  der(position) = speed;
  der(speed) = force - 2.5 * position - damping;
  der(pressure) = 2 * (command - pressure);
  der(heat) = 0.15 * ((if isCooling then -2.5 else 2.5) - heat);
  when position > 0.5 then
    reinit(speed, -0.8 * pre(speed));
  end when;
  when sample(0.2, 0.2) then
    command = pre(command) + 0.2 * (setPoint - pressure);
  end when;
  when time >= pre(switchTime) + (if pre(isCooling) then 0 else 1.5)
      and (if pre(isCooling) then setPoint - heat else heat - setPoint) > 0.2 then
    isCooling = not pre(isCooling);
    switchTime = time;
  end when;
end Press;
