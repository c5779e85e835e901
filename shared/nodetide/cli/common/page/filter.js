const filter = document.getElementById("filter");
const rows = [...document.querySelectorAll("#nodes tbody tr")];
const texts = rows.map((row) => row.textContent.toLowerCase());

function showMatches() {
  const words = filter.value.toLowerCase().split(/\s+/);
  rows.forEach((row, index) => {
    row.hidden = !words.every((word) => texts[index].includes(word));
  });
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("matches").value = filter.value && `${shown} of ${rows.length}`;
}

filter.addEventListener("input", showMatches);
// The row that a gauge leads to may be filtered out.
document.addEventListener("click", (event) => {
  if (filter.value && event.target.matches("a.gauge")) {
    filter.value = "";
    showMatches();
  }
});
