// Gas crosses the bed in a second and heat in minutes, so the model is stiff. A colder feed lets
// unburnt gas reach the hot end of the bed, which for a while gets hotter still.
model PackedBed "An adiabatic catalytic reactor with an exothermic reaction, in 16 slices"
  input Real feedTemperature(unit = "K", min = 540, max = 600, start = 570) "Of the entering gas";
  input Real feedFraction(unit = "%", min = 0.6, max = 1.2, start = 0.9) "Reactant in that gas";

  output Real quarter(unit = "K") = T[4] "Temperature a quarter of the way along";
  output Real middle(unit = "K") = T[8] "Temperature halfway along";
  output Real threeQuarters(unit = "K") = T[12] "Temperature three quarters of the way along";
  output Real outlet(unit = "K") = T[16] "Temperature at the outlet";
  output Real slip(unit = "%") = fraction[16] "Reactant left at the outlet";

  parameter Real gasTime(unit = "s") = 0.5 "Time that gas takes to cross the bed";
  parameter Real heatTime(unit = "s") = 240 "Time that heat takes to cross the bed";
  parameter Real rate(unit = "1/s") = 3 "Rate constant at 600 K";
  parameter Real activation(unit = "K") = 8000 "Activation energy over the gas constant";
  parameter Real rise(unit = "K/%") = 80 "Adiabatic temperature rise";

  Real T[n](each unit = "K", each start = 590, each fixed = true) "Temperature of each slice";
  Real fraction[n](each unit = "%", each start = 0, each fixed = true) "Reactant in each slice";
protected
  constant Integer n = 16;
  Real burnt[n] = {rate * exp(activation * (1 / 600 - 1 / T[i])) * fraction[i] for i in 1:n};
equation
  der(fraction) = (cat(1, {feedFraction}, fraction[1:n - 1]) - fraction) * n / gasTime - burnt;
  der(T) = ((cat(1, {feedTemperature}, T[1:n - 1]) - T) * n + rise * gasTime * burnt) / heatTime;
end PackedBed;
