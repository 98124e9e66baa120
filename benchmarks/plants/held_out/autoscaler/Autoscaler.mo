model Autoscaler "Fluid model of a rendering service with retries, a cache and a horizontal autoscaler"
  input Real requestRate(unit = "1/s", min = 300, max = 900, start = 600) "New requests";
  input Real writeShare(unit = "1", min = 0.05, max = 0.3, start = 0.15) "Writes invalidate the cache";

  output Real latency(unit = "s") "Queueing time plus service time";
  output Real throughput(unit = "1/s");
  output Integer readyReplicas(start = 12, fixed = true);

  parameter Integer minReplicas = 6;
  parameter Integer maxReplicas = 24;
  parameter Integer maxScaleUp = 3 "Replicas added per period";
  parameter Real targetUtilisation(unit = "1") = 0.65;
  parameter Real tolerance(unit = "1") = 0.1 "Dead band of the relative utilisation error";
  parameter Real scaleDownDelay(unit = "s") = 150 "Duration of low demand before a scale-down";
  parameter Real replicaRate(unit = "1/s") = 100 "Capacity of a warm replica without cache misses";
  parameter Real serviceTime(unit = "s") = 2 "Latency of an idle service";
  parameter Real clientTimeout(unit = "s") = 40;
  parameter Real retryShare(unit = "1") = 0.6 "Share of the expired requests that is retried";
  parameter Real backoffTime(unit = "s") = 25;
protected
  constant Real period = 15;
  constant Integer bootSteps = 5 "Start-up time of a replica, in periods";
  Real queueLength(start = 2000, fixed = true, nominal = 1000);
  Real retryBacklog(start = 0, fixed = true, nominal = 1000);
  Real warmReplicas(start = 12, fixed = true) "Lags readyReplicas during JIT compilation";
  Real hitRatio(start = 0.75, fixed = true);
  Real compactionDebt(start = 0.5, fixed = true) "Normalised write backlog of the database";
  Real meanUtilisation(start = 0.65, fixed = true);
  Real activeReplicas, capacity, utilisation, expiryRate;
  Integer requestedReplicas(start = 12, fixed = true);
  Integer recommendation(start = 12, fixed = true);
  Integer requestHistory[bootSteps](each start = 12, each fixed = true);
  discrete Real lowDemandDuration(start = 0, fixed = true);
  discrete Real randomState(start = 7351, fixed = true) "Lehmer generator modulo 65537";
  discrete Real loadRatio(start = 1, fixed = true) "Noisy utilisation over targetUtilisation";
equation
  activeReplicas = 0.4 * readyReplicas + 0.6 * min(warmReplicas, readyReplicas);
  capacity = activeReplicas * replicaRate / (1 + (1 - hitRatio) * (0.6 + 1.2 * compactionDebt ^ 2));
  utilisation = queueLength / (queueLength + serviceTime * capacity);
  throughput = capacity * utilisation;
  latency = serviceTime + queueLength / capacity;
  expiryRate = queueLength / clientTimeout * latency ^ 4 / (latency ^ 4 + clientTimeout ^ 4);
  der(queueLength) = requestRate + retryBacklog / backoffTime - throughput - expiryRate;
  der(retryBacklog) = retryShare * expiryRate - retryBacklog / backoffTime;
  der(warmReplicas) = (readyReplicas - warmReplicas) / 70;
  // Replicas that are not yet warm dilute the cache.
  der(hitRatio) = throughput / 50000 * (1 - hitRatio - 2 * writeShare * hitRatio)
    - hitRatio * max(readyReplicas - warmReplicas, 0) / (140 * readyReplicas);
  der(compactionDebt) = (writeShare * throughput / 190 - compactionDebt) / 420;
  der(meanUtilisation) = (utilisation - meanUtilisation) / 40;
algorithm
  when sample(period, period) then
    randomState := mod(75 * randomState, 65537);
    loadRatio := (meanUtilisation + 0.04 * (randomState / 65537 - 0.5)) / targetUtilisation;
    recommendation := if abs(loadRatio - 1) < tolerance then readyReplicas
      else min(max(integer(ceil(readyReplicas * loadRatio)), minReplicas), maxReplicas);
    lowDemandDuration := if recommendation < requestedReplicas then lowDemandDuration + period else 0;
    if recommendation > requestedReplicas then
      requestedReplicas := min(recommendation, requestedReplicas + maxScaleUp);
    elseif lowDemandDuration >= scaleDownDelay then
      requestedReplicas := max(recommendation, requestedReplicas - 3);
      lowDemandDuration := 0;
    end if;
    // A replica is ready once it has been requested for bootSteps periods.
    readyReplicas := min(requestedReplicas, min(requestHistory));
    for index in 1:bootSteps - 1 loop
      requestHistory[index] := requestHistory[index + 1];
    end for;
    requestHistory[bootSteps] := requestedReplicas;
  end when;
end Autoscaler;
