model Oven "One of each block that a diagram recovers"
  input Real setPoint(start = 40);
  input Real airFlow(start = 1);
  output Real measured = temperature;
  Real temperature(start = 20, fixed = true);
  Real heater(start = 0, fixed = true);
  Real probe(start = 20, fixed = true) "Stiff";
  Real lateHeat = delay(heater, 1.5);
  Real conductance = min(0.2 + 0.3 * airFlow, 0.45 + 0.05 * airFlow);
  Real loss = conductance * (temperature - 20);
  Boolean isVenting(start = false, fixed = true);
  discrete Real integral(start = 0, fixed = true);
  discrete Real demand(start = 0, fixed = true);
  discrete Real command(start = 0, fixed = true);
protected
  discrete Real inTransit(start = 0, fixed = true);
equation
  der(probe) = (temperature - probe) / 1e-5;
  der(heater) = min(max(command - heater, -4), 6);
  der(temperature) = (lateHeat - loss - (if isVenting then 5 else 0)) / 4;
  isVenting = temperature > 52 or pre(isVenting) and temperature > 45;
  when sample(0.25, 0.25) then
    integral = pre(integral) + 0.02 * (setPoint - probe);
    demand = min(max(0.8 * (setPoint - probe) + integral, 0), 25);
    inTransit = pre(demand);
    command = pre(inTransit);
  end when;
end Oven;
