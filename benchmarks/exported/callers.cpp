// One peer, chosen by a macro, behind a loop that calls it row by row. Python only starts the loop.
#include <cstdint>
#include <cstring>

#if defined(TOMRT)
#include "m.h"
using Cell = double;
static void start(const char*) {}
static double one(const Cell* row) {
  double answers[m_ANSWERS];
  return m_predict(row, 1, answers) ? -1 : answers[m_ANSWERS - 1];
}
extern "C" int batch(const Cell* rows, int count, double* answers) { return m_predict(rows, count, answers); }

#elif defined(TL2CGEN)
using Cell = double;
extern "C" void predict(const Cell* entries, int margin, double* result);
static void start(const char*) {}
static double one(const Cell* row) {
  double answer = 0;
  predict(row, 0, &answer);
  return answer;
}

#elif defined(YDF)
#include <limits>

#include "ydf.h"
using Cell = float;
static void start(const char*) {}
// It holds only the columns that its trees use, and so do the rows that it is given.
static double one(const Cell* row) {
  trees::Instance instance;
  std::memcpy(&instance, row, sizeof instance);
  return trees::PredictUnsafe(instance);
}

#elif defined(LIGHTGBM)
using Cell = double;
extern "C" int LGBM_BoosterCreateFromModelfile(const char*, int*, void**);
extern "C" int LGBM_BoosterPredictForMatSingleRowFastInit(void*, int, int, int, int, int32_t, const char*, void**);
extern "C" int LGBM_BoosterPredictForMatSingleRowFast(void*, const void*, int64_t*, double*);
static void *booster, *prepared;
static void start(const char* path) {
  int rounds;
  LGBM_BoosterCreateFromModelfile(path, &rounds, &booster);
  LGBM_BoosterPredictForMatSingleRowFastInit(booster, 0, 0, -1, 1, COLUMNS, "num_threads=1", &prepared);
}
static double one(const Cell* row) {
  int64_t length;
  double answer;
  return LGBM_BoosterPredictForMatSingleRowFast(prepared, row, &length, &answer) ? -1 : answer;
}

#elif defined(ONNXRUNTIME)
#include <string>
#include <vector>

#include "onnxruntime_cxx_api.h"
using Cell = CELL;
static Cell cells[COLUMNS], answers[2];
static Ort::Session* session;
static Ort::IoBinding* binding;
// Its tensors are bound once, so a call allocates neither inputs nor outputs.
static void start(const char* path) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1).SetInterOpNumThreads(1);
  session = new Ort::Session(*new Ort::Env(ORT_LOGGING_LEVEL_ERROR), path, options);
  binding = new Ort::IoBinding(*session);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const std::vector<std::string> inputs = session->GetInputNames();
  const int64_t shape[] = {1, COLUMNS}, pair[] = {1, 2};
  for (size_t i = 0; i < inputs.size(); ++i)
    binding->BindInput(inputs[i].c_str(), Ort::Value::CreateTensor(memory, cells + i, COLUMNS / inputs.size(), shape,
                                                                   inputs.size() == 1 ? 2 : 1));
  binding->BindOutput(session->GetOutputNames().back().c_str(), Ort::Value::CreateTensor(memory, answers, 2, pair, 2));
}
static double one(const Cell* row) {
  static const Ort::RunOptions options;
  std::memcpy(cells, row, sizeof cells);
  session->Run(options, *binding);
  return answers[1];
}
#endif

extern "C" void load(const char* path) { start(path); }

extern "C" void row_by_row(const Cell* rows, int count, int columns, double* answers) {
  for (int row = 0; row < count; ++row) answers[row] = one(rows + row * columns);
}
