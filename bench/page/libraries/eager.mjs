export function disposeAll(tensors) {
  for (const tensor of tensors) tensor?.dispose?.();
}

/** Times a library that computes at once and whose results have `dispose()`: tensorlet and numpy-ts. */
export function eagerCall(operator, operands, read, onResult) {
  const temporaries = [];
  const temp = (tensor) => {
    temporaries.push(tensor);
    return tensor;
  };
  const context = { ...operands, temp };
  const parts = (result) => (isGroup(result) ? Object.values(result) : [result]);
  const free = (result) => {
    if (result?.dispose) result.dispose();
    else if (isGroup(result)) disposeAll(parts(result));
    while (temporaries.length > 0) temporaries.pop().dispose();
  };
  return {
    call: () => free(operator(context)),
    answer() {
      const result = operator(context);
      const [first] = parts(result);
      onResult?.(parts(result));
      const values = first?.dispose ? read(first) : ArrayBuffer.isView(first) ? first : scalar(first);
      free(result);
      return values;
    },
  };
}

const isGroup = (result) => Array.isArray(result) || (result?.constructor === Object && !result.dispose);
const scalar = (value) => (value === undefined ? undefined : Float64Array.of(Number(value)));
