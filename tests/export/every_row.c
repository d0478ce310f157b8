/* Predicts the cells on its input, from arrays of just the right size, and reads them as labels. */
#include <stdio.h>
#include <stdlib.h>

#include "m.h"

int main(int count, char **arguments) {
  size_t rows = count > 1 ? (size_t)atoi(arguments[1]) : 0, size = rows * m_COLUMNS * sizeof(double), i;
  double *cells = malloc(size), *answers = malloc(rows * m_ANSWERS * sizeof(double));
  int fault = fread(cells, 1, size, stdin) == size ? m_predict(cells, rows, answers) : -1;
  for (i = 0; i < size; ++i) m_code((int)(i % (m_COLUMNS + 2)) - 1, (char *)cells + size - i % 40, i % 40 < size ? i % 40 : 0);
  for (i = 0; !fault && i < rows * m_ANSWERS; ++i) printf("%.17g\n", answers[i]);
  free(cells);
  free(answers);
  return fault;
}
