import assert from "node:assert/strict";

/** Asserts that `call` throws a TensorError with `code`, whose message matches each pattern. Gives the error. */
export function assertFails(call, code, ...patterns) {
  let caught;
  assert.throws(call, (error) => {
    caught = error;
    return true;
  });
  assert.equal(caught.name, "TensorError", caught.stack);
  assert.equal(caught.code, code, caught.message);
  for (const pattern of patterns) assert.match(caught.message, pattern);
  return caught;
}

/** Asserts a tensor's dtype, and its elements in row-major order. */
export function assertTensor(t, dtype, values) {
  assert.deepEqual({ dtype: t.dtype, values: Array.from(t.data()) }, { dtype, values });
}
