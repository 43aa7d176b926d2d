// ResNet-18 on tensorlet's public API, with the weights as timm publishes them.
import { loadWeights, scope, tensor } from "tensorlet";

export const WEIGHTS = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors";

/** RGBA pixels, such as a canvas's ImageData, to the [1, 3, 224, 224] input that the network was trained on. */
function prepare({ data, width, height }) {
  const pixels = tensor(data, { shape: [1, height, width, 4] });
  const rgb = pixels.slice(3, 0, 3).permute([0, 3, 1, 2]).div(255);
  const size = [height, width].map((side) => Math.floor((side * 235) / Math.min(height, width)));
  const [top, left] = size.map((side) => (side - 224) >> 1);
  const resized = rgb.interpolate({ size, mode: "bicubic", antialias: true }).clamp(0, 1);
  const cropped = resized.slice(2, top, top + 224).slice(3, left, left + 224);
  const channels = (values) => tensor(values, { shape: [3, 1, 1] });
  return cropped.sub(channels([0.485, 0.456, 0.406])).div(channels([0.229, 0.224, 0.225]));
}

export async function loadResNet18(source = WEIGHTS, options = {}) {
  const { tensors, dispose } = await loadWeights(source, options);
  const get = (name) => tensors.get(name);

  function convNorm(x, conv, norm, stride) {
    const kernel = get(`${conv}.weight`);
    const [mean, variance, weight, bias] = ["running_mean", "running_var", "weight", "bias"].map((part) =>
      get(`${norm}.${part}`),
    );
    return x.conv2d(kernel, { stride, padding: kernel.shape[2] >> 1 }).batchNorm(mean, variance, { weight, bias });
  }

  function block(x, name) {
    const halves = tensors.has(`${name}.downsample.0.weight`);
    const inner = convNorm(x, `${name}.conv1`, `${name}.bn1`, halves ? 2 : 1).relu();
    const shortcut = halves ? convNorm(x, `${name}.downsample.0`, `${name}.downsample.1`, 2) : x;
    return convNorm(inner, `${name}.conv2`, `${name}.bn2`, 1).add(shortcut).relu();
  }

  function forward(image) {
    let x = convNorm(prepare(image), "conv1", "bn1", 2).relu().maxPool2d(3, { stride: 2, padding: 1 });
    for (const layer of [1, 2, 3, 4]) x = block(block(x, `layer${layer}.0`), `layer${layer}.1`);
    return x.mean([0, 2, 3]).linear(get("fc.weight"), get("fc.bias"));
  }

  /** The 1000 logits of an image, and its five likeliest ImageNet classes. */
  const classify = (image) =>
    scope(() => {
      const logits = forward(image);
      const { values, indices } = logits.softmax(0).topk(5);
      return { logits: logits.data(), classes: indices.toArray(), probabilities: values.toArray() };
    });

  return { classify, dispose };
}
