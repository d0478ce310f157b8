package main

// #cgo CXXFLAGS: -std=c++17 -O2 -march=native
// #include "sales.h"
import "C"

import (
	"fmt"
	"math"
	"unsafe"
)

func code(column C.int, label string) C.double {
	text := append([]byte(label), 0)
	return C.sales_code(column, (*C.char)(unsafe.Pointer(&text[0])), C.size_t(len(label)))
}

func main() {
	cells := []C.double{code(0, "Sat"), 26, C.double(math.NaN()), 2.5, code(4, "no"), code(5, "shop7")}
	var answers [C.sales_ANSWERS]C.double
	if fault := C.sales_predict(&cells[0], 1, &answers[0]); fault != C.sales_OK {
		panic(fault)
	}
	fmt.Println(answers[0])
}
