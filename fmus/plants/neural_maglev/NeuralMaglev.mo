// After the NARMA-L2 example of The MathWorks (H. Demuth, M. Beale, M. Hagan), adapted for
// falsification by A. Donzé, as used in ARCH-COMP.
model NeuralMaglev "A magnet levitated by a sampled neural controller"
  input Real Ref(unit = "1", min = 1, max = 3, start = 2) "Wanted position";

  output Real Pos(unit = "1", start = 0.5, fixed = true) "Position of the magnet";
  output Real NNPos(unit = "1") "The networks' output for the present current; not a position";

  parameter Real mass = 3 "Mass of the magnet";
  parameter Real field = 15 "Field constant";
  parameter Real friction = 12 "Viscous friction";

  Real velocity(start = 0, fixed = true) "Velocity of the magnet";
  discrete Real current(start = 0, fixed = true) "Coil current";
protected
  constant Real positionLow = 0.00127134724712792;
  constant Real positionHigh = 3.9954019738068034;
  constant Real currentLow = -0.9768288793296628;
  constant Real currentHigh = 3.9954019738068034;

  constant Real Wf[9, 4] = {
    {2.856916053916624, 3.8551379736179316, 2.4478436741338867, 0.8688998671315019},
    {0.8601974862411855, -0.7609974876165386, 0.1297838328359965, -0.03268194968370265},
    {-0.6126895156745158, -1.354653876780509, -1.0357145918607806, -2.245021356521297},
    {-0.613636393905946, 3.630279791812776, -2.9742392265006137, 3.7505205510025696},
    {8.215942541955298, -0.34781842703357196, -0.6399097822234708, 3.2203753164455033},
    {-0.5558555855523505, 1.7347260034225613, -0.4878206739919111, 0.1551929255086199},
    {0.14490936608588076, 0.09134499688722511, -1.999917792190961, -1.7398058021589538},
    {-0.011364174849476511, 0.17210174153872684, -0.06300334133173585, 0.0163566809393993},
    {1.9115353490253353, -1.69282907428, 0.2613911596451783, -0.0835215908808596}};
  constant Real bf[9] = {
    -2.0540485030510767, -0.28204565482768396, -1.4224984046874725, 0.011980000365264734,
    -3.283305517615781, 1.1020848049883287, 2.2616940700361274, -0.14165422591960777,
    1.088976924112505};
  constant Real vf[9] = {
    5.755548244449744e-05, 2.194101728771453, -0.00044492281828180147, -0.0003923797112020545,
    1.8234323877817899e-06, 0.042708432151687514, 0.0002533004910055188, 4.7927194580095165,
    0.41991364122019326};
  constant Real cf = 0.9079050764793414;
  constant Real kf = 0.9921675075327889;

  constant Real Wg[9, 4] = {
    {2.094012153469472, 4.139161749460294, 0.46017743638858905, 1.4212453617040688},
    {-0.8698291152927357, -0.9121639326327016, -1.7725276755524564, -1.8256681774546808},
    {-1.5212626080129232, -1.963839346858477, -0.1308320616684438, 0.6951444310146138},
    {1.106710074706867, 1.10772222997122, -1.6499992245985942, -0.10283142888325142},
    {1.7627456897433946, 0.12387727106338466, -0.7434587257456073, 1.3295242695796243},
    {1.3902623706994512, 1.2486843128494045, 0.6010035722034883, 1.8703374952532537},
    {-1.265262029400432, -0.8100397151897083, 0.35904126229892613, -2.3590512744589045},
    {-1.7962091138833456, 0.3300424895644986, 1.1996735804361836, -0.7584644175666946},
    {1.6085665816521635, -0.6596001199307706, 2.0409314507416925, 1.3008341987199021}};
  constant Real bg[9] = {
    -0.9982247397611276, -1.125845792332043, 1.0030562696131118, 3.602065551304344,
    -0.02518596436748236, 1.276393628529973, -2.274010065287341, -3.0720977283302817,
    1.7835104510380932};
  constant Real vg[9] = {
    1.179622915707438, 1.4349048600431937, -0.8972572979998953, -2.338627041684287,
    -0.09669294243932744, -0.6343859921507877, -2.737919464469502, 3.0145214892072625,
    2.1741978843496215};
  constant Real cg = 0.8636776698074995;
  constant Real kg = -0.00021264212352418776;

  function scaled "From [low, high] to [-1, 1]"
    input Real x;
    input Real low;
    input Real high;
    output Real y = 2 * (x - low) / (high - low) - 1;
  end scaled;

  // The scaled position and current at this tick, and the current at the one before.
  discrete Real y1(start = 0, fixed = true);
  discrete Real i1(start = 0, fixed = true);
  discrete Real i2(start = 0, fixed = true);
  // The networks predict the next scaled position as f + g * (scaled current).
  discrete Real f(start = 0, fixed = true);
  discrete Real g(start = 0, fixed = true);
  discrete Real demand(start = 0, fixed = true);
equation
  der(Pos) = velocity;
  der(velocity) = (field * current * abs(current) / Pos - friction * velocity) / mass - 9.8;
  NNPos = f + g * current;

  // OpenModelica sums the periods. A tick that rounding puts just after a sample stalls FMPy's own
  // solver loop, so the ticks run early by a little more than the rounding.
  when sample(0, 0.01 * (1 - 2e-13)) then
    y1 = scaled(Pos, positionLow, positionHigh);
    f = kf * (vf * tanh(Wf * {y1, pre(y1), pre(i1), pre(i2)} + bf) + cf);
    g = kg * (vg * tanh(Wg * {y1, pre(y1), pre(i1), pre(i2)} + bg) + cg);
    demand = (scaled(Ref, positionLow, positionHigh) - f) / g;
    current = min(max(currentLow + (demand + 1) * (currentHigh - currentLow) / 2, -1), 4);
    i1 = scaled(current, currentLow, currentHigh);
    i2 = pre(i1);
  end when;
end NeuralMaglev;
