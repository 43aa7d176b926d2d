"use client";
// Rendered on the server too, where the package is imported but never started.
import { useEffect } from "react";
import { report } from "../report.js";

export default function Client() {
  useEffect(() => {
    report();
  }, []);
  return <output id="report" />;
}
