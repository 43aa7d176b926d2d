import { hideProgress, runJob, setStatus, showDownload, showProgress, VisitorError } from "./model-page.js";
import { $, formatTime, remember, rememberFields } from "./page.js";

/** Whisper's sample rate. */
const RATE = 16_000;
const MAX_MINUTES = 30;
/** Whisper makes up words for a recording that has no sound. */
const SILENCE = 0.002;

const [transcript, player, record] = [$("#transcript"), $("audio"), $("#record")];
let worker;

/** The samples of any file that the browser can play, in one channel. */
async function decode(file) {
  let audio;
  try {
    audio = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await file.arrayBuffer());
  } catch (cause) {
    throw new VisitorError("This browser finds no sound in that file. Try WAV, MP3 or Ogg.", { cause });
  }
  if (audio.duration > 60 * MAX_MINUTES)
    throw new VisitorError(`This page takes up to ${MAX_MINUTES} minutes of sound.`);
  const samples = new Float32Array(audio.length);
  for (let channel = 0; channel < audio.numberOfChannels; channel++) {
    const values = audio.getChannelData(channel);
    for (let i = 0; i < values.length; i++) samples[i] += values[i] / audio.numberOfChannels;
  }
  if (samples.every((sample) => Math.abs(sample) < SILENCE)) throw new VisitorError("That recording is silent.");
  return samples;
}

function onReport({ download, started, piece }) {
  if (download) showDownload(download);
  if (piece) transcript.append(piece);
  if (!started) return;
  setStatus("Transcribing…");
  showProgress();
}

/** transformers.js cannot be interrupted everywhere, so Cancel ends its worker. */
function askWorker(request, signal) {
  signal.throwIfAborted();
  worker ??= new Worker(new URL("speech-worker.js", import.meta.url), { type: "module" });
  const answered = new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    worker.onerror = ({ message }) => reject(new Error(message ?? "the worker's scripts could not be loaded"));
    worker.onmessage = ({ data }) => {
      if (data.error) reject(data.error);
      else if (data.result) resolve(data.result);
      else onReport(data);
    };
  });
  worker.postMessage(request, [request.samples.buffer]);
  return answered.catch((error) => {
    worker.terminate();
    worker = undefined;
    throw error;
  });
}

async function transcribe(file, signal) {
  transcript.textContent = "";
  player.hidden = true;
  setStatus("Reading the sound…");
  const samples = await decode(file);
  const seconds = samples.length / RATE;
  URL.revokeObjectURL(player.src);
  Object.assign(player, { src: URL.createObjectURL(file), hidden: false });
  setStatus("Loading the model…");
  const { text, milliseconds } = await askWorker({ model: $("[name=name]").value.trim(), samples }, signal);
  hideProgress();
  transcript.textContent = text.trim();
  setStatus(`Transcribed ${seconds.toFixed(1)} s of sound in ${formatTime(milliseconds)}.`);
}

/** Records until the button is pressed again. */
async function recordSpeech(signal) {
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ audio: true });
  } catch (cause) {
    throw new VisitorError("The microphone is not available. Allow it for this page, or open a file.", { cause });
  }
  const label = record.textContent;
  try {
    signal.throwIfAborted();
    const recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => recorder.addEventListener("dataavailable", ({ data }) => resolve(data)));
    const finish = () => recorder.stop();
    signal.addEventListener("abort", finish);
    Object.assign(record, { textContent: "Finish and transcribe", disabled: false, onclick: finish }).focus();
    setStatus("Recording…");
    recorder.start();
    const recording = await recorded;
    signal.throwIfAborted();
    return recording;
  } finally {
    for (const track of stream.getTracks()) track.stop();
    Object.assign(record, { textContent: label, disabled: true, onclick: startRecording });
  }
}

const startRecording = () => runJob(async (signal) => transcribe(await recordSpeech(signal), signal));

record.onclick = startRecording;
$("#open").addEventListener("click", () => $("#file").click());
$("#file").addEventListener("change", ({ target }) => {
  const [file] = target.files;
  target.value = "";
  if (file) runJob((signal) => transcribe(file, signal));
});

rememberFields("[name=name]");
transcript.textContent = remember("transcript", () => transcript.textContent) ?? "";
