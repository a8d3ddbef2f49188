// Winograd's minimal filtering (Lavin and Gray, 2016), on square tiles of many channels at once.
//
// A tile of features and a filter are both taken to values at Side × Side points, where convolving is multiplying.
#pragma once

#include "numeric.h"

namespace nlcl {

template <int Rows, int Columns>
struct Matrix {
  static constexpr int kRows = Rows, kColumns = Columns;
  float at[Rows][Columns];
};

template <int Rows, int Columns>
constexpr auto transposed(const Matrix<Rows, Columns>& matrix) {
  Matrix<Columns, Rows> result{};
  for (int row = 0; row < Rows; ++row)
    for (int column = 0; column < Columns; ++column) result.at[column][row] = matrix.at[row][column];
  return result;
}

// The last point is always infinity. Whole numbers here would round several times worse.
constexpr double kFinitePoints[] = {0, 0.625, -0.625, 1.5, -1.5};

// For each point, the coefficients of the polynomial that vanishes at all the other finite ones.
template <int Side>
constexpr auto vanishing() {
  Matrix<Side, Side> result{};
  for (int point = 0; point < Side; ++point) {
    float* coefficients = result.at[point];
    coefficients[0] = 1;
    for (int other = 0; other < Side - 1; ++other)
      for (int power = Side - 1; other != point && power >= 0; --power)
        coefficients[power] = (power ? coefficients[power - 1] : 0) - kFinitePoints[other] * coefficients[power];
  }
  return result;
}

// For each point, its first powers. If `divided`, that is by the value of its vanishing polynomial there.
template <int Side, int Size>
constexpr auto powers(bool divided) {
  Matrix<Side, Size> result{};
  for (int point = 0; point < Side - 1; ++point) {
    double value = 1;
    for (int other = 0; other < Side - 1; ++other)
      if (divided && other != point) value /= kFinitePoints[point] - kFinitePoints[other];
    for (int power = 0; power < Size; ++power, value *= kFinitePoints[point]) result.at[point][power] = value;
  }
  result.at[Side - 1][Size - 1] = 1;
  return result;
}

// Tiles of Side × Side features give kStep × kStep outputs of a Size × Size filter.
template <int Side, int Size>
struct Winograd {
  static constexpr int kSize = Size, kSide = Side, kStep = Side - Size + 1;
  static constexpr auto features = vanishing<Side>();
  static constexpr auto filter = powers<Side, Size>(true);
  static constexpr auto outputs = powers<Side, kStep>(false);
};

// With a stride of 2, the outer taps meet only even places, as a filter of 2 would. The middle one meets the odd ones.
struct Strided {
  static constexpr int kSize = 3, kSide = 5, kStep = 2;
  static constexpr Matrix<5, 5> features{
      {{1, 0, -1, 0, 0}, {0, 0, 1, 0, 0}, {0, 0, -1, 0, 1}, {0, 1, 0, 0, 0}, {0, 0, 0, 1, 0}}};
  static constexpr Matrix<5, 3> filter{{{1, 0, 0}, {1, 0, 1}, {0, 0, 1}, {0, 1, 0}, {0, 1, 0}}};
  static constexpr Matrix<5, 2> outputs{{{1, 0}, {1, 1}, {0, 1}, {1, 0}, {0, 1}}};
};

// Each of those matrices leads to the points, and its transpose leads back.
template <const auto& matrix>
constexpr auto back = transposed(matrix);

enum class Writing { over, onto };

// to(row) = the sum of matrix[row, column] * from(column), for a multiple of 8 channels. Zeros cost nothing.
template <const auto& matrix, Writing writing, class From, class To>
inline void combine(Index channels, From from, To to) {
  typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));
  for (Index channel = 0; channel < channels; channel += 8) {
    Vector terms[matrix.kColumns];
#pragma GCC unroll 8
    for (int column = 0; column < matrix.kColumns; ++column)
      terms[column] = *reinterpret_cast<const Vector*>(from(column) + channel);
#pragma GCC unroll 8
    for (int row = 0; row < matrix.kRows; ++row) {
      Vector* stored = reinterpret_cast<Vector*>(to(row) + channel);
      Vector total = writing == Writing::onto ? *stored : Vector{};
#pragma GCC unroll 8
      for (int column = 0; column < matrix.kColumns; ++column)
        if (matrix.at[row][column] != 0) total += matrix.at[row][column] * terms[column];
      *stored = total;
    }
  }
}

// Applies the matrix down and across. from(y, x) and to(y, x) give each place's channels, and `room` holds a tile.
template <const auto& matrix, Writing writing = Writing::over, class From, class To>
inline void transform(Index channels, float* room, From from, To to) {
  const auto halfway = [&](int y, int x) { return room + (y * matrix.kColumns + x) * channels; };
#pragma GCC unroll 1
  for (int x = 0; x < matrix.kColumns; ++x)
    combine<matrix, Writing::over>(channels, [&](int y) { return from(y, x); }, [&](int y) { return halfway(y, x); });
#pragma GCC unroll 1
  for (int y = 0; y < matrix.kRows; ++y)
    combine<matrix, writing>(channels, [&](int x) { return halfway(y, x); }, [&](int x) { return to(y, x); });
}

}  // namespace nlcl
