// Stands alone: nothing outside this folder is served before a login.

const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));
const problem = /** @type {HTMLElement} */ (document.querySelector(".problem"));

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    const response = await fetch("api/session", {
      method: "POST",
      headers: { "content-type": "application/json", "x-requested-with": "console" },
      body: JSON.stringify(Object.fromEntries(new FormData(form))),
    });
    if (response.ok) location.reload();
    else problem.textContent = (await response.json()).message;
  } catch {
    problem.textContent = "the broker does not answer";
  }
});
