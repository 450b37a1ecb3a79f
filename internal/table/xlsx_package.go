package table

import (
	"archive/zip"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

var errNoWorkbook = errors.New("the file is a ZIP archive with no xlsx workbook in it: unpack it, " +
	"or save a spreadsheet of another format (.ods, .numbers, .xlsb) as .xlsx or as CSV")

// workbookPackage gives access to the XML parts of a workbook, for the properties that excelize's row iterator omits.
type workbookPackage struct {
	archive *zip.Reader
	// sheetParts maps a sheet's name to its path in the archive.
	sheetParts map[string]string
	// needsCalculation means that the writer asked Excel to calculate every formula on load.
	needsCalculation bool
}

// relationship is a link from one part of the archive to another.
type relationship struct {
	ID     string `xml:"Id,attr"`
	Type   string `xml:"Type,attr"`
	Target string `xml:"Target,attr"`
}

func openWorkbookPackage(file *os.File) (*workbookPackage, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if info.Size() == 0 {
		return nil, errEmpty
	}
	archive, err := zip.NewReader(file, info.Size())
	if err != nil {
		return nil, wrapWorkbookError(err)
	}
	p := &workbookPackage{archive: archive, sheetParts: map[string]string{}}

	workbookPart, err := p.findWorkbookPart()
	if err != nil {
		return nil, err
	}
	var workbook struct {
		Sheets []struct {
			Name           string `xml:"name,attr"`
			RelationshipID string `xml:"id,attr"`
		} `xml:"sheets>sheet"`
		Calculation struct {
			FullCalcOnLoad bool `xml:"fullCalcOnLoad,attr"`
		} `xml:"calcPr"`
	}
	if err := p.decodePart(workbookPart, &workbook); err != nil {
		return nil, wrapWorkbookError(err)
	}
	if len(workbook.Sheets) == 0 {
		return nil, errNoWorkbook
	}
	p.needsCalculation = workbook.Calculation.FullCalcOnLoad

	relationships, err := p.readRelationships(workbookPart)
	if err != nil {
		return nil, wrapWorkbookError(err)
	}
	targets := map[string]string{}
	for _, link := range relationships {
		targets[link.ID] = link.Target
	}
	for _, sheet := range workbook.Sheets {
		p.sheetParts[sheet.Name] = targets[sheet.RelationshipID]
	}
	return p, nil
}

func wrapWorkbookError(err error) error {
	return fmt.Errorf("not a readable xlsx workbook (%w): save it again as .xlsx or as CSV", err)
}

func (p *workbookPackage) findWorkbookPart() (string, error) {
	relationships, err := p.readRelationships("")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", wrapWorkbookError(err)
	}
	for _, link := range relationships {
		if strings.HasSuffix(link.Type, "/officeDocument") && path.Ext(link.Target) == ".xml" {
			return link.Target, nil
		}
	}
	return "", errNoWorkbook
}

// readRelationships returns the relationships of part, or of the package if part is empty.
// Each Target is converted to a path in the archive.
func (p *workbookPackage) readRelationships(part string) ([]relationship, error) {
	directory, name := path.Split(part)
	var list struct {
		Relationships []relationship `xml:"Relationship"`
	}
	if err := p.decodePart(directory+"_rels/"+name+".rels", &list); err != nil {
		return nil, err
	}

	for i, link := range list.Relationships {
		target, isAbsolute := strings.CutPrefix(strings.ReplaceAll(link.Target, `\`, "/"), "/")
		if !isAbsolute {
			target = path.Join(directory, target)
		}
		list.Relationships[i].Target = target
	}
	return list.Relationships, nil
}

func newXMLDecoder(part io.Reader) *xml.Decoder {
	decoder := xml.NewDecoder(part)
	decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		encoding, err := htmlindex.Get(label)
		if err != nil {
			return nil, err
		}
		return encoding.NewDecoder().Reader(input), nil
	}
	return decoder
}

func (p *workbookPackage) decodePart(name string, value any) error {
	part, err := p.archive.Open(name)
	if err != nil {
		return err
	}
	defer part.Close()
	return newXMLDecoder(part).Decode(value)
}
