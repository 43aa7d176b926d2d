"use client";
import { useEffect } from "react";
import { report } from "../../drop-in/report.js";

export default function Page() {
  useEffect(() => {
    report();
  }, []);
  return <output id="report" />;
}
