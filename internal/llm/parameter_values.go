package llm

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// valueTest reports whether a value has the form of a parameter. One that does not is a data column of the same name.
type valueTest func(gjson.Result) bool

func isAnyValue(gjson.Result) bool { return true }

func isString(value gjson.Result) bool { return value.Type == gjson.String }

func isOneOf(options ...string) valueTest {
	return func(value gjson.Result) bool { return slices.Contains(options, value.Str) }
}

func hasPrefix(prefix string) valueTest {
	return func(value gjson.Result) bool { return strings.HasPrefix(value.Str, prefix) }
}

func hasSubstring(substring string) valueTest {
	return func(value gjson.Result) bool { return strings.Contains(value.Str, substring) }
}

func isNumberBetween(minimum, maximum float64) valueTest {
	return func(value gjson.Result) bool {
		number, err := strconv.ParseFloat(value.String(), 64) // A spreadsheet export may quote a number.
		return err == nil && number >= minimum && number <= maximum
	}
}

func isIntegerBetween(minimum, maximum float64) valueTest {
	isInRange := isNumberBetween(minimum, maximum)
	return func(value gjson.Result) bool { return isInRange(value) && value.Float() == math.Trunc(value.Float()) }
}

func isAnyOf(tests ...valueTest) valueTest {
	return func(value gjson.Result) bool {
		return slices.ContainsFunc(tests, func(test valueTest) bool { return test(value) })
	}
}

func isListOf(test valueTest) valueTest {
	return func(value gjson.Result) bool {
		return value.IsArray() && !slices.ContainsFunc(value.Array(), func(item gjson.Result) bool { return !test(item) })
	}
}

// hasMember accepts an object that has at least one of names.
func hasMember(names ...string) valueTest {
	return func(value gjson.Result) bool {
		return value.IsObject() && slices.ContainsFunc(names, func(name string) bool { return value.Get(name).Exists() })
	}
}

// hasOnlyMembers accepts an object that has at least one of names, and no other member.
func hasOnlyMembers(names ...string) valueTest {
	return func(value gjson.Result) bool {
		members := value.Map()
		for name := range members {
			if !slices.Contains(names, name) {
				return false
			}
		}
		return len(members) > 0
	}
}
