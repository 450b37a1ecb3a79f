package tmpl

import (
	"cmp"
	"strconv"
	"text/template"
)

// newFuncMap returns the functions that a template can call by name: json, optional and default, and replacements for
// the built-in functions that must understand JSON values.
func newFuncMap() template.FuncMap {
	return template.FuncMap{
		"json":     toJSON,
		"optional": func(value any) any { return value }, // The rewriter makes the field reads in its argument optional.
		"default":  applyDefault,
		"len":      getLength,
		"slice":    sliceValue,
		"eq":       equalsAny,
		"ne": func(a, b any) (bool, error) {
			isEqual, err := areEqual(a, b)
			return !isEqual, err
		},
		"lt": newComparison(func(order int) bool { return order < 0 }),
		"le": newComparison(func(order int) bool { return order <= 0 }),
		"gt": newComparison(func(order int) bool { return order > 0 }),
		"ge": newComparison(func(order int) bool { return order >= 0 }),
	}
}

func applyDefault(defaultValue, value any) any {
	if isBlank(value) {
		return defaultValue
	}
	return value
}

// isBlank reports whether value is null, an empty string or the output of a skipped step.
func isBlank(value any) bool {
	return value == nil || value == "" || value == null("") || value == skipped("")
}

// getLength returns the number of members of an object, elements of an array, or characters of a string.
func getLength(value any) (int, error) {
	switch value := value.(type) {
	case *object:
		return len(value.getMembers()), nil
	case *array:
		return len(value.getElements()), nil
	case string, null, skipped:
		return len([]rune(toText(value))), nil
	default:
		return 0, dataErrorf("len needs text, a list or an object, not %s", describeKind(value))
	}
}

// sliceValue returns the characters of a string, or the elements of an array, between an optional start and end.
// A bound beyond the length is reduced to the length, so a template can use it to truncate a value of any size.
func sliceValue(value any, bounds ...any) (any, error) {
	length, err := getLength(value)
	_, isObject := value.(*object)
	if err != nil || isObject || len(bounds) > 2 {
		return nil, dataError("slice needs text or a list, a start and an end")
	}

	indexes := [2]int{0, length}
	for i, bound := range bounds {
		index, err := strconv.Atoi(toText(bound))
		if err != nil || index < 0 {
			return nil, dataError("slice needs whole numbers from 0 up as its start and end")
		}
		indexes[i] = min(index, length)
	}
	end := indexes[1]
	start := min(indexes[0], end)

	list, isArray := value.(*array)
	switch {
	case !isArray:
		return string([]rune(toText(value))[start:end]), nil
	case start == end:
		return (*array)(nil), nil
	default:
		return &array{elements: list.getElements()[start:end]}, nil
	}
}

// equalsAny reports whether value equals first or any of others.
func equalsAny(value, first any, others ...any) (bool, error) {
	for _, other := range append([]any{first}, others...) {
		isEqual, err := areEqual(value, other)
		if isEqual || err != nil {
			return isEqual, err
		}
	}
	return false, nil
}

// areEqual compares numbers by value, and other values of the same kind by their text. A blank value equals only
// another blank value. Any other values of different kinds are an error.
func areEqual(a, b any) (bool, error) {
	if isBlank(a) || isBlank(b) {
		return isBlank(a) && isBlank(b), nil
	}
	kind := describeKind(a)
	if kind == describeKind(b) && kind != kindNumber {
		return toText(a) == toText(b), nil
	}

	order, err := compareValues(a, b)
	return err == nil && order == 0, err
}

// newComparison returns a template function that applies acceptsOrder to the result of compareValues.
func newComparison(acceptsOrder func(order int) bool) func(a, b any) (bool, error) {
	return func(a, b any) (bool, error) {
		order, err := compareValues(a, b)
		return acceptsOrder(order), err
	}
}

// compareValues is cmp.Compare for two numbers or two strings. Any other operands are an error.
func compareValues(a, b any) (int, error) {
	kindA := describeKind(a)
	kindB := describeKind(b)
	switch {
	case kindA == kindNumber && kindB == kindNumber:
		return parseBigFloat(toText(a)).Cmp(parseBigFloat(toText(b))), nil
	case kindA == kindText && kindB == kindText:
		return cmp.Compare(toText(a), toText(b)), nil
	default:
		return 0, dataErrorf("cannot compare %s with %s", kindA, kindB)
	}
}
