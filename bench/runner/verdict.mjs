const SHARE_OF_LIMIT_THAT_MEETS = 0.85;

const TARGET_WITHOUT_INT8_DOT = 0.6;

function targetOf(row, { relaxedSimd, int8Dot }) {
  if (relaxedSimd === false && row.plainTarget) return row.plainTarget;
  return row.needsInt8Dot && !int8Dot && row.target ? row.target * TARGET_WITHOUT_INT8_DOT : row.target;
}

const fastest = (contenders) =>
  contenders.filter(({ time, error }) => time && !error).sort((a, b) => a.time - b.time)[0];

/** A row's entry in the report. Times are in microseconds. */
export function judge(row, { answers, contenders }, machine) {
  const withRole = (...roles) => contenders.filter(({ role }) => roles.includes(role));
  const [ours] = withRole("ours");
  const time = ours?.error ? undefined : ours?.time;
  // A peer with another answer is no rival, unless nobody confirms ours either.
  const rival = fastest(withRole("peer", "against", "copy").filter(({ differs }) => !differs || answers === "differ"));
  const limit = fastest(withRole("limit"))?.time;
  const cost = (each) => each.time / (row.perByte ? each.read + each.written : 1);
  const ratio = time && rival ? cost(rival) / cost(ours) : undefined;
  const memory = ours?.heap === undefined ? undefined : { ours: ours.heap, rival: rival?.heap };
  const share = time && limit ? limit / time : undefined;
  const [ourCopy, rivalCopy] = withRole("control");
  // A copy of ten times the bytes takes over ten times as long once they outgrow a cache.
  const cacheEffect = ourCopy ? Math.max(1, ourCopy.time / rivalCopy.time / row.orAsCopies) : 1;
  const target = rival?.role === "copy" ? undefined : targetOf(row, machine) / cacheEffect || undefined;

  function verdict() {
    if (ours?.error) return "failed";
    if (answers === "differ") return "differs";
    if (time && row.within) return time <= row.within ? "met" : "missed";
    if (!target || !ratio) return undefined;
    if (memory?.ours > row.mostMemory * memory?.rival) return "missed";
    if (ratio >= target) return "met";
    return !row.against && share >= SHARE_OF_LIMIT_THAT_MEETS ? "met at the limit" : "missed";
  }

  const peers = {};
  for (const { name } of withRole("peer")) {
    const variants = withRole("peer").filter((peer) => peer.name === name);
    const { time: peerTime, error, differs } = fastest(variants) ?? variants[0];
    peers[name] = { time: peerTime, error, differs };
  }
  const { group, name, within, perSecond, note } = row;
  return {
    group,
    name,
    time,
    error: ours?.error,
    peers,
    rival: rival && { role: rival.role, name: rival.name, time: rival.time },
    ratio,
    target,
    within,
    limit,
    share,
    memory,
    bytes: ours && ours.read + ours.written,
    ceiling:
      verdict() === "missed" && ratio < target && time <= row.ceiling?.most * rival.time ? row.ceiling : undefined,
    answers,
    verdict: verdict(),
    perSecond,
    note,
  };
}
