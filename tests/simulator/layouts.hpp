#pragma once

#include "simulator/prelude/machine.hpp"

// Which matrix element each lane holds in each register, for D (m x n) += A (m x k) B (k x n).
// The AMD layouts are those of AMD's matrix instruction calculator, and NVIDIA's are from the PTX
// ISA.
namespace attnjit::simulator {

struct Element {
  int row, column;
};

template <MatrixInstruction>
struct MatrixLayout;

template <>
struct MatrixLayout<MatrixInstruction::kMfma32x32x8> {
  static constexpr int kLanes = 64, kM = 32, kN = 32, kK = 8, kACount = 4, kBCount = 4;
  static Element a(int lane, int i) { return {lane % 32, lane / 32 * 4 + i}; }
  static Element b(int lane, int i) { return {lane / 32 * 4 + i, lane % 32}; }
  static Element d(int lane, int i) { return {i / 4 * 8 + lane / 32 * 4 + i % 4, lane % 32}; }
};

template <>
struct MatrixLayout<MatrixInstruction::kMfma32x32x16>
    : MatrixLayout<MatrixInstruction::kMfma32x32x8> {
  static constexpr int kK = 16, kACount = 8, kBCount = 8;
  static Element a(int lane, int i) { return {lane % 32, lane / 32 * 8 + i}; }
  static Element b(int lane, int i) { return {lane / 32 * 8 + i, lane % 32}; }
};

// The two halves of the wave must hold the same A and B.
template <>
struct MatrixLayout<MatrixInstruction::kWmmaRdna3> {
  static constexpr int kLanes = 32, kM = 16, kN = 16, kK = 16, kACount = 16, kBCount = 16;
  static Element a(int lane, int i) { return {lane % 16, i}; }
  static Element b(int lane, int i) { return {i, lane % 16}; }
  static Element d(int lane, int i) { return {2 * i + lane / 16, lane % 16}; }
};

template <>
struct MatrixLayout<MatrixInstruction::kWmmaRdna4> {
  static constexpr int kLanes = 32, kM = 16, kN = 16, kK = 16, kACount = 8, kBCount = 8;
  static Element a(int lane, int i) { return {lane % 16, i / 4 * 8 + lane / 16 * 4 + i % 4}; }
  static Element b(int lane, int i) { return {i / 4 * 8 + lane / 16 * 4 + i % 4, lane % 16}; }
  static Element d(int lane, int i) { return {lane / 16 * 8 + i, lane % 16}; }
};

template <>
struct MatrixLayout<MatrixInstruction::kMmaM16N8K16> {
  static constexpr int kLanes = 32, kM = 16, kN = 8, kK = 16, kACount = 8, kBCount = 4;
  static Element a(int lane, int i) {
    return {lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8};
  }
  static Element b(int lane, int i) { return {lane % 4 * 2 + i % 2 + i / 2 * 8, lane / 4}; }
  static Element d(int lane, int i) { return {lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2}; }
};

}  // namespace attnjit::simulator
