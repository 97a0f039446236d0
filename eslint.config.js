import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";

export default defineConfig(
  globalIgnores(["**/target/", "**/dist/", "web-client/generated/"]),
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { files: ["**/*.ts"], extends: [tseslint.configs.recommended] },
  { files: ["www/**/*.js", "examples/**/*.js"], languageOptions: { globals: globals.browser } },
  // Tests and benchmarks run in Node, and hand some of their functions to a page.
  {
    files: ["**/*.mjs", "*.js", "tests/**/*.js", "bench/**/*.js"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
);
