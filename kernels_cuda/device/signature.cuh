// Checks a user's kernel against the arguments that it will be given.
#pragma once

namespace baracuda { struct TensorMap; }

namespace baracuda_signature {

enum Kind { integer, floating, other };

template <bool Pointer, int Size, Kind kind>
struct Argument {};

template <class T> constexpr Kind kind_of = __is_class(T) ? other : integer;
template <> constexpr Kind kind_of<float> = floating;
template <> constexpr Kind kind_of<double> = floating;

template <class Parameter, class Given>
constexpr bool takes = false;

template <class T, int Size, Kind kind>
constexpr bool takes<T, Argument<false, Size, kind>> = sizeof(T) == Size && kind_of<T> == kind;

template <class T, int Size, Kind kind>
constexpr bool takes<T*, Argument<false, Size, kind>> = false;

// A pointer to a struct may stand for whole elements, such as float4 for floats. So may void*.
template <class T, int Size, Kind kind>
constexpr bool takes<T*, Argument<true, Size, kind>> =
    kind_of<T> == other ? sizeof(T) % Size == 0 : sizeof(T) == Size && (kind == other || kind_of<T> == kind);

template <int Size, Kind kind>
constexpr bool takes<void*, Argument<true, Size, kind>> = true;

template <> constexpr bool takes<baracuda::TensorMap, baracuda::TensorMap> = true;

template <int Size, Kind kind>
constexpr bool takes<baracuda::TensorMap*, Argument<true, Size, kind>> = false;

template <class T> struct Bare { using Type = T; };
template <class T> struct Bare<const T*> { using Type = T*; };
template <class T> struct Bare<volatile T*> { using Type = T*; };
template <class T> struct Bare<const volatile T*> { using Type = T*; };
template <class T> struct Bare<T* __restrict__> : Bare<T*> {};

template <class Function, class... Given>
constexpr bool matches = false;

template <class... Parameters, class... Given>
    requires(sizeof...(Parameters) == sizeof...(Given))
constexpr bool matches<void(Parameters...), Given...> = (takes<typename Bare<Parameters>::Type, Given> && ...);

}  // namespace baracuda_signature
