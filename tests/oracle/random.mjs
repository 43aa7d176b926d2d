/** A seeded generator (a Weyl sequence through MurmurHash3's finalizer). */
export class Random {
  constructor(seed) {
    this.state = Math.imul(seed + 1, 0x2c1b3c6d);
  }

  /** In [0, 1). */
  float() {
    this.state = (this.state + 0x9e3779b9) | 0;
    let hash = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b);
    hash = Math.imul(hash ^ (hash >>> 13), 0xc2b2ae35);
    return ((hash ^ (hash >>> 16)) >>> 0) / 2 ** 32;
  }

  /** In [low, high]. */
  int(low, high) {
    return low + Math.floor(this.float() * (high - low + 1));
  }

  chance(probability = 0.5) {
    return this.float() < probability;
  }

  pick(items) {
    return items[this.int(0, items.length - 1)];
  }

  shuffled(items) {
    const keyed = items.map((item) => [this.float(), item]);
    return keyed.sort(([a], [b]) => a - b).map(([, item]) => item);
  }

  /** A shape of about `count` elements, with sides on and beside the powers of two that kernels tile by. */
  shape(count, rank = this.int(1, 4)) {
    const shape = [];
    let left = count;
    for (let dim = 1; dim < rank; dim++) {
      const side = Math.max(1, 2 ** this.int(0, Math.floor(Math.log2(left))) + this.int(-1, 1));
      shape.push(side);
      left = Math.max(1, left / side);
    }
    return this.shuffled([...shape, Math.ceil(left)]);
  }
}
