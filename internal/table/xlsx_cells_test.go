package table

import (
	"archive/zip"
	"bytes"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

// buildZip returns a ZIP archive of the named members.
func buildZip(t *testing.T, members map[string]string) string {
	t.Helper()
	var archive bytes.Buffer
	writer := zip.NewWriter(&archive)
	for name, content := range members {
		member, err := writer.Create(name)
		assert.NoError(t, err)
		_, err = member.Write([]byte(content))
		assert.NoError(t, err)
	}
	assert.NoError(t, writer.Close())
	return archive.String()
}

// buildWorkbook returns a workbook whose only sheet, "Data", has the given XML content.
func buildWorkbook(t *testing.T, calcProperties, sheetContent string) string {
	t.Helper()
	const (
		mainNamespace = `xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"`
		relationTypes = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
		relations     = `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">`
	)
	return buildZip(t, map[string]string{
		"_rels/.rels": relations +
			`<Relationship Id="a" Type="` + relationTypes + `/officeDocument" Target="xl/workbook.xml"/></Relationships>`,
		"xl/workbook.xml": `<workbook ` + mainNamespace + ` xmlns:r="` + relationTypes + `">` +
			`<sheets><sheet name="Data" sheetId="1" r:id="b"/></sheets>` + calcProperties + `</workbook>`,
		"xl/_rels/workbook.xml.rels": relations +
			`<Relationship Id="b" Type="` + relationTypes + `/worksheet" Target="/xl/worksheets/data.xml"/></Relationships>`,
		"xl/worksheets/data.xml": `<worksheet ` + mainNamespace + `>` + sheetContent + `</worksheet>`,
	})
}

func formatTextCell(text string) string { return `<c t="inlineStr"><is><t>` + text + `</t></is></c>` }

func TestOpen_ReadsCellsAsExcelShowsThemOrNamesTheCell(t *testing.T) {
	const recalculate = `<calcPr fullCalcOnLoad="1"/>`
	topic := formatTextCell("fruit")
	for name, test := range map[string]struct{ calcProperties, rows, merges, expected string }{
		"formula saved by openpyxl": {
			calcProperties: recalculate, rows: `<row r="2">` + topic + `<c r="B2"><f>"Name a "&amp;A2</f><v></v></c></row>`,
			expected: `2!cell B2 of sheet "Data" has a formula with no saved value`,
		},
		"row of only a formula": {
			rows: `<row r="4"><c r="B4"><f>A1</f></c></row>`, expected: `4!cell B4 of sheet "Data" has a formula with no saved value`,
		},
		"placeholder zero saved by XlsxWriter": {
			calcProperties: recalculate, rows: `<row>` + topic + `<c><f>1+1</f><v>0</v></c></row>`,
			expected: `2!cell B2 of sheet "Data" has a formula with no saved value`,
		},
		"calculated zero": {
			rows:     `<row>` + topic + `<c><f>1-1</f><v>0</v></c></row>`,
			expected: `2={"topic":"fruit","prompt":"0"}`,
		},
		"calculated empty string": {
			rows:     `<row>` + topic + `<c t="str"><f>""</f><v></v></c></row>`,
			expected: `2={"topic":"fruit","prompt":""}`,
		},
		"escape in a calculated string": {
			rows:     `<row>` + topic + `<c t="str"><f>A1</f><v>a_x000A_b_x005F_x0041_</v></c></row>`,
			expected: `2={"topic":"fruit","prompt":"a\nb_x0041_"}`,
		},
		"cell merged over rows": {
			rows: `<row>` + topic + formatTextCell("apple") + `</row><row><c/>` + formatTextCell("pear") + `</row><row/>` +
				`<row><c/>` + formatTextCell("leek") + `</row>`,
			merges:   `<mergeCells><mergeCell ref="A2:A4"/></mergeCells>`,
			expected: `2={"topic":"fruit","prompt":"apple"} 3={"topic":"fruit","prompt":"pear"} 5={"topic":"","prompt":"leek"}`,
		},
		"value covered by a merged cell": {
			rows:   `<row>` + topic + formatTextCell("covered") + `</row>`,
			merges: `<mergeCells><mergeCell ref="A2:B2"/></mergeCells>`, expected: `2={"topic":"fruit","prompt":""}`,
		},
	} {
		sheet := `<sheetData><row>` + formatTextCell("topic") + formatTextCell("prompt") + `</row>` + test.rows + `</sheetData>` + test.merges
		path := writeTempFile(t, "in.xlsx", buildWorkbook(t, test.calcProperties, sheet))
		actual := formatRows(path, Options{Fields: []string{"prompt"}})
		assertHasPrefix(t, name, actual, test.expected)
	}
}

func TestOpen_NamesTheCauseOfAnUnreadableFile(t *testing.T) {
	for name, test := range map[string]struct{ content, expected string }{
		"nul.csv":      {content: "id,prompt\n1,caf\u00e9\x00 au lait\n", expected: "line 2: the text contains a NUL"},
		"utf16.csv":    {content: "i\x00d\x00,\x00p\x00\n\x00", expected: "--encoding utf-16le"},
		"in.parquet":   {content: "PAR1\x15\x04\x15\xe0\x01\x00", expected: "Parquet"},
		"in.csv.gz":    {content: "\x1f\x8b\x08\x00", expected: "gunzip"},
		"in.jsonl.zst": {content: "\x28\xb5\x2f\xfd\x00", expected: "unzstd"},
		"in.csv.bz2":   {content: "BZh91AY&SY\xe0\x00", expected: "bunzip2"},
		"in.csv.xz":    {content: "\xfd7zXZ\x00\x00", expected: "unxz"},
		"in.arrow":     {content: "ARROW1\x00\x00\xff", expected: "Arrow"},
		"in.db":        {content: "SQLite format 3\x00\x10", expected: "SQLite"},
		"in.pdf":       {content: "%PDF-1.7\n%\xe2\xe3\n", expected: "PDF"},
		"in.zip":       {content: buildZip(t, map[string]string{"in.csv": "prompt\nhello\n"}), expected: "ZIP archive with no xlsx workbook"},
		"empty.xlsx":   {content: "", expected: "the file is empty"},
		"gene.txt":     {content: "PAR1 is a receptor\n", expected: `1="PAR1 is a receptor"`},
	} {
		actual := formatRows(writeTempFile(t, name, test.content), Options{})
		assert.Contains(t, name, actual, test.expected)
	}
}
