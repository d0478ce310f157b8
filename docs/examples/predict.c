#include <math.h>
#include <stdio.h>

#include "sales.h"

int main(void) {
  double cells[sales_COLUMNS] = {sales_code(0, "Sat", 3), 26, NAN, 2.5, sales_code(4, "no", 2),
                                 sales_code(5, "shop7", 5)};
  double answers[sales_ANSWERS];
  int fault = sales_predict(cells, 1, answers);
  if (fault == sales_OK) printf("%f\n", answers[0]);
  return fault;
}
