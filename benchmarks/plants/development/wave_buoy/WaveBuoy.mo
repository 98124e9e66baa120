// Impacts reset the speed, the rectifier's guard depends on an input, the winding's current is
// stiff, and no output shows the wave force.
model WaveBuoy "A wave energy converter with end stops, feeding a DC link through a rectifier"
  input Real wave(unit = "m", min = -0.6, max = 0.6, start = 0) "Height of the sea surface";
  input Real linkVoltage(unit = "V", min = 50, max = 300, start = 150) "Voltage of the DC link";

  output Real heave(unit = "m", start = 0, fixed = true) "Height of the buoy";
  output Real speed(unit = "m/s", start = 0, fixed = true) "Upward speed of the buoy";
  output Real current(unit = "A", start = 0, fixed = true) "Rectified current";
  output Real winding(unit = "degC", start = 40, fixed = true) "Temperature of the winding";

  parameter Real mass(unit = "kg") = 12000 "Mass of the buoy and of the water that it moves";
  parameter Real buoyancy(unit = "N/m") = 20000 "Hydrostatic stiffness";
  parameter Real radiation(unit = "N.s/m") = 1500 "Damping by radiated waves";
  parameter Real stroke(unit = "m") = 1 "Distance from the middle to each stop";
  parameter Real restitution = 0.6 "Share of its speed with which the buoy rebounds";
  parameter Real generator(unit = "V.s/m") = 300 "Voltage per speed, and force per current";
  parameter Real resistance(unit = "Ohm") = 12 "Resistance of the winding";
  parameter Real inductance(unit = "H") = 0.002 "Inductance of the winding";

  Real excitation(unit = "N", start = 0, fixed = true, nominal = 1e4) "Force of the wave";
  Boolean conducting "The generator's voltage exceeds that of the link";
equation
  conducting = generator * abs(speed) > linkVoltage;
  der(excitation) = (buoyancy * wave - excitation) / 0.3;
  der(heave) = speed;
  der(speed) = (excitation - buoyancy * heave - radiation * speed
                - generator * current * tanh(speed / 0.01)) / mass;
  der(current) =
    ((if conducting then generator * abs(speed) - linkVoltage else 0) - resistance * current)
    / inductance;
  der(winding) = (resistance * current ^ 2 - 15 * (winding - 40)) / 600;

  when abs(heave) > stroke then
    reinit(speed, -restitution * pre(speed));
  end when;
end WaveBuoy;
