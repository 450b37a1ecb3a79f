package table

import (
	"fmt"
	"slices"
	"strings"
)

// indexColumn is the name for a first column that has no header, which is how pandas and R save their row labels.
const indexColumn = "index"

// buildColumnNames returns the name of each column, and "" for a column that is blank in the header and in the sample.
// A name that matches one of fields takes the spelling of that field.
func (l tableLayout) buildColumnNames(fields []string) ([]string, error) {
	names := make([]string, len(l.header.cells))
	indexByName := make(map[string]int, len(names))
	for i, cell := range l.header.cells {
		name := normalizeName(string(cell))
		if name == "" {
			if !l.hasValues(i) {
				continue
			}
			if i > 0 || l.header.countMatchedFields([]string{indexColumn}) > 0 {
				return nil, wrapWithLine(l.header.line, newUnnamedColumnError(i))
			}
			name = indexColumn
		}

		lowerName := strings.ToLower(name)
		if otherIndex, ok := indexByName[lowerName]; ok {
			err := fmt.Errorf("columns %d and %d are both called %q: rename one", otherIndex+1, i+1, name)
			return nil, wrapWithLine(l.header.line, err)
		}
		indexByName[lowerName] = i

		fieldIndex := slices.IndexFunc(fields, func(field string) bool { return isSameName(field, name) })
		if fieldIndex >= 0 && !slices.Contains(fields, name) {
			name = fields[fieldIndex]
		}
		names[i] = name
	}
	return names, nil
}

// hasValues reports whether one of l.dataRecords has a non-blank cell at columnIndex.
func (l tableLayout) hasValues(columnIndex int) bool {
	return slices.ContainsFunc(l.dataRecords, func(rec record) bool {
		return columnIndex < len(rec.cells) && !isBlank(rec.cells[columnIndex])
	})
}

// normalizeName trims zero-width characters and spaces from name, and collapses each run of spaces inside it.
func normalizeName(name string) string {
	return strings.Join(strings.Fields(strings.Trim(name, "\u200b\ufeff")), " ")
}

func isSameName(first, second string) bool {
	return strings.EqualFold(normalizeName(first), normalizeName(second))
}

func newUnnamedColumnError(columnIndex int) error {
	return fmt.Errorf("column %d has values but no header: name it or delete it", columnIndex+1)
}
